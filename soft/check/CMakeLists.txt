# Each of the three libraries prints its own calls.
add_library(verbena_soft_trace STATIC text/output.cpp text/words.cpp trace/call.cpp trace/show.cpp)
target_include_directories(verbena_soft_trace PUBLIC .. ${VERBS_INCLUDE_DIRS})
target_link_libraries(verbena_soft_trace PRIVATE fmt::fmt-header-only)

file(GLOB sources CONFIGURE_DEPENDS *.cpp rules/*.cpp)
add_library(verbena_soft_check OBJECT ${sources} trace/tables.cpp)
target_compile_options(verbena_soft_check PRIVATE -fno-semantic-interposition)
target_link_libraries(verbena_soft_check PUBLIC verbena_soft_trace PRIVATE fmt::fmt-header-only ${CMAKE_DL_LIBS})

# Loaded at the first report, so that no other program pays for libdw. Without it, stacks have only addresses.
pkg_check_modules(verbena_libdw QUIET IMPORTED_TARGET libdw)
if(verbena_libdw_FOUND)
  add_library(verbena_soft_symbols SHARED symbols/symbols.cpp)
  target_include_directories(verbena_soft_symbols PRIVATE ..)
  target_link_libraries(verbena_soft_symbols PRIVATE PkgConfig::verbena_libdw)
  verbena_device_library(verbena_soft_symbols verbena-symbols)
endif()
