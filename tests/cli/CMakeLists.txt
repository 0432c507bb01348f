verbena_suite(cli FOLDERS . LIBRARIES verbena_doctor verbena_soft_settings)
verbena_test(cli COMMAND $<TARGET_FILE:cli_tests>)

# It chooses the device for each command itself.
add_test(NAME commands COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/commands" $<TARGET_FILE:verbena_cli>)
set_tests_properties(commands PROPERTIES TIMEOUT 300)

set(locked_memory "${CMAKE_CURRENT_SOURCE_DIR}/locked-memory" $<TARGET_FILE:verbena_cli> $<TARGET_FILE_DIR:example_first>)
verbena_test(locked_memory_usual DEVICE --limit pinned_bytes=8M COMMAND ${locked_memory} usual)
verbena_test(locked_memory_scant DEVICE --limit pinned_bytes=64K COMMAND ${locked_memory} scant)
