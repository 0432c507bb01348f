verbena_suite(cp FOLDERS . LIBRARIES verbena_cp)
verbena_test(cp_peers COMMAND $<TARGET_FILE:cp_tests>)
verbena_test(cp COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/copies" $<TARGET_FILE:verbena_cli>)
verbena_test(cp_chaos DEVICE --chaos 1 COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/copies" $<TARGET_FILE:verbena_cli>)
