file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(verbena ${sources})
verbena_unite_by_folder(verbena)
add_library(verbena::verbena ALIAS verbena)
set_target_properties(verbena PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# The objects are then the same for both linkages, so changing BUILD_SHARED_LIBS only links again.
set_target_properties(verbena PROPERTIES DEFINE_SYMBOL "")
target_compile_features(verbena PUBLIC cxx_std_20)
target_compile_options(verbena PRIVATE -fno-semantic-interposition)
# Packing two pointers into a vector register costs more than storing them.
target_compile_options(verbena PRIVATE -fno-tree-slp-vectorize)
target_include_directories(verbena
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>"
  PRIVATE .)
target_link_libraries(verbena
  PUBLIC PkgConfig::verbena_ibverbs Threads::Threads PRIVATE PkgConfig::verbena_private fmt::fmt)
if(VERBENA_MLX5)
  target_compile_definitions(verbena PRIVATE VERBENA_HAS_MLX5)
endif()
