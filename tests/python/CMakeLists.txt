if(NOT TARGET verbena_python)
  return()
endif()
get_target_property(python verbena_python INTERPRETER)

add_executable(python_peer peer.cpp)
target_link_libraries(python_peer PRIVATE verbena::verbena)
target_compile_options(python_peer PRIVATE -O0)

set(pytest "${python}" -m pytest -q -p no:cacheprovider -W error "${CMAKE_CURRENT_SOURCE_DIR}")
verbena_test(python COMMAND ${pytest})
verbena_test(python_minimal_chaos DEVICE --nic minimal --chaos 1 COMMAND ${pytest}
             -k "(operations or calls) and not atomics")
verbena_test(python_stubs COMMAND "${python}" -m mypy.stubtest verbena._native
             --allowlist "${CMAKE_CURRENT_SOURCE_DIR}/stubtest-allowlist")
verbena_test(python_bench COMMAND $<TARGET_FILE:compare> --rounds 1 --count 10 python-*)
set_property(TEST python python_minimal_chaos python_stubs PROPERTY ENVIRONMENT PYTHONDONTWRITEBYTECODE=1
             "PYTHONPATH=${PROJECT_BINARY_DIR}/python" "CPP_PEER=$<TARGET_FILE:python_peer>")
