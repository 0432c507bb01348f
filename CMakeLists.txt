cmake_minimum_required(VERSION 3.22)
project(verbena VERSION 0.1.0 DESCRIPTION "C++20 coroutines for RDMA, and a soft RDMA device" LANGUAGES CXX)

include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
option(VERBENA_WERROR "Treat warnings as errors" OFF)
set(VERBENA_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    $<$<BOOL:${VERBENA_WERROR}>:-Werror>)
# In a unity build g++ takes each source for a header, and warns of its file-local types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
if(VERBENA_SANITIZE)
  add_compile_options(-fsanitize=${VERBENA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VERBENA_SANITIZE})
endif()

# The build tree has the installed tree's shape, so the launcher finds the device the same way in both.
set(VERBENA_SOFT_DIR "${CMAKE_INSTALL_LIBDIR}/verbena")

# In a unity build, compiles each folder of the target as one unit, so that folders build side by side.
function(verbena_unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

add_subdirectory(src)
add_subdirectory(soft)
add_subdirectory(bench)
add_subdirectory(cli)
include(cmake/install.cmake)
include(cmake/rdmapp.cmake)
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
