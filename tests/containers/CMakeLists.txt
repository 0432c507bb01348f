add_test(NAME containers COMMAND unshare --user --map-root-user --net "${CMAKE_CURRENT_SOURCE_DIR}/containers_test.py"
                                 $<TARGET_FILE:verbena_cli> "${PROJECT_SOURCE_DIR}/docs/ci.md")
set_tests_properties(containers PROPERTIES TIMEOUT 300)
