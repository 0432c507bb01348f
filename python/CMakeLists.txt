# A wheel without the module would be no use, so there it is an error to lack these.
set(lookup QUIET)
if(SKBUILD)
  set(lookup REQUIRED)
endif()
find_package(Python 3.11 ${lookup} COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  find_package(pybind11 2.10 ${lookup} CONFIG)
endif()
if(NOT Python_FOUND OR NOT pybind11_FOUND)
  message(STATUS "No Python package: it needs pybind11, and Python 3.11 or later with its headers")
  return()
endif()

# The build tree's python/ can be put on PYTHONPATH.
set(package "${CMAKE_CURRENT_BINARY_DIR}/verbena")
file(MAKE_DIRECTORY "${package}")
file(GLOB scripts CONFIGURE_DEPENDS verbena/*.py verbena/*.pyi verbena/py.typed)
foreach(script IN LISTS scripts)
  configure_file("${script}" "${package}/" COPYONLY)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
Python_add_library(verbena_python MODULE WITH_SOABI ${sources})
target_link_libraries(verbena_python PRIVATE verbena::verbena pybind11::headers)
target_link_options(verbena_python PRIVATE LINKER:--exclude-libs,ALL)
# Always one unit, and lightly optimised: pybind11 is slow to compile, and the interpreter takes most of a call.
target_compile_options(verbena_python PRIVATE -O1)
set_target_properties(verbena_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>"
                      CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# For the tests and the benchmarks.
set_target_properties(verbena_python PROPERTIES INTERPRETER "${Python_EXECUTABLE}")

if(SKBUILD)
  set(destination .)  # A wheel's prefix is the package itself.
else()
  set(VERBENA_PYTHON_DIR "lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages"
      CACHE STRING "Where under the prefix the Python package is installed")
  set(destination "${VERBENA_PYTHON_DIR}/verbena")
endif()
if(BUILD_SHARED_LIBS)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE installed)
  file(RELATIVE_PATH lib_from_package "${installed}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(verbena_python PROPERTIES INSTALL_RPATH "$ORIGIN/${lib_from_package}")
endif()
if(VERBENA_INSTALL)
  install(TARGETS verbena_python DESTINATION "${destination}" COMPONENT python)
  install(FILES ${scripts} DESTINATION "${destination}" COMPONENT python)
endif()
