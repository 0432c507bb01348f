find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

add_library(verbena_bench_process STATIC process.cpp)
target_include_directories(verbena_bench_process PUBLIC .)
target_link_libraries(verbena_bench_process PUBLIC verbena::verbena fmt::fmt)

# What `verbena bench` runs.
file(GLOB sources CONFIGURE_DEPENDS perftest/*.cpp)
add_library(verbena_bench STATIC ${sources})
target_link_libraries(verbena_bench PUBLIC verbena_bench_process PRIVATE nlohmann_json::nlohmann_json)

# What `./dev bench` runs. It is not installed.
if(PROJECT_IS_TOP_LEVEL)
  file(GLOB sources CONFIGURE_DEPENDS compare/*.cpp)
  add_executable(compare ${sources})
  target_link_libraries(compare PRIVATE verbena_bench_process verbena::rdmapp verbena_soft_settings verbena_terminal CLI11::CLI11)
  add_library(paced_clock MODULE paced_clock.cpp)
  add_dependencies(compare paced_clock)
  # CLI11 takes long to compile and longer to optimise, and nothing that is timed is in this file.
  set_source_files_properties(compare/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
  if(TARGET verbena_python)
    add_dependencies(compare verbena_python)
    # A unit of its own, so that these paths keep no other out of the compiler's cache.
    set_source_files_properties(compare/python.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    set_property(SOURCE compare/python.cpp PROPERTY COMPILE_DEFINITIONS
      VERBENA_PYTHON="$<TARGET_PROPERTY:verbena_python,INTERPRETER>" VERBENA_PYTHON_PATH="${PROJECT_BINARY_DIR}/python"
      VERBENA_PYTHON_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/compare/python_workloads.py")
  endif()
endif()
