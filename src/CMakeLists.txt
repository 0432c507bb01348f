file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(verbena ${sources})
verbena_unite_by_folder(verbena)
add_library(verbena::verbena ALIAS verbena)
set_target_properties(verbena PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(verbena PUBLIC cxx_std_20)
target_compile_options(verbena PRIVATE -fno-semantic-interposition)
# Packing two pointers into a vector register costs more than storing them.
target_compile_options(verbena PRIVATE -fno-tree-slp-vectorize)
target_include_directories(verbena
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>"
  PRIVATE .)
target_link_libraries(verbena PUBLIC PkgConfig::VERBS Threads::Threads PRIVATE PkgConfig::RDMACM fmt::fmt)

# Without libmlx5 no QP has UMR, and layouts take their other ways.
pkg_check_modules(MLX5 QUIET libmlx5)
include(CMakeDependentOption)
cmake_dependent_option(VERBENA_MLX5 "Use libmlx5 for UMR" ON MLX5_FOUND OFF)
if(VERBENA_MLX5)
  target_compile_definitions(verbena PRIVATE VERBENA_HAS_MLX5)
  target_link_libraries(verbena PRIVATE "$<BUILD_INTERFACE:${MLX5_LINK_LIBRARIES}>" "$<INSTALL_INTERFACE:mlx5>")
endif()
