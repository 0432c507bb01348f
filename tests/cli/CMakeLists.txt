verbena_suite(cli FOLDERS . LIBRARIES verbena_doctor verbena_soft_settings)
verbena_test(cli COMMAND $<TARGET_FILE:cli_tests>)

# It chooses the device for each command itself.
add_test(NAME commands COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/commands" $<TARGET_FILE:verbena_cli>)
set_tests_properties(commands PROPERTIES TIMEOUT 300)
