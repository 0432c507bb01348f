# Each of the three libraries prints its own calls.
add_library(verbena_soft_trace STATIC text/output.cpp text/words.cpp trace/call.cpp trace/show.cpp)
target_include_directories(verbena_soft_trace PUBLIC .. ${VERBS_INCLUDE_DIRS})
target_link_libraries(verbena_soft_trace PRIVATE fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS *.cpp rules/*.cpp)
add_library(verbena_soft_check OBJECT ${sources} trace/tables.cpp)
target_compile_options(verbena_soft_check PRIVATE -fno-semantic-interposition)
target_link_libraries(verbena_soft_check PUBLIC verbena_soft_trace PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
