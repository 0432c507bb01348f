verbena_suite(discovered FOLDERS . LIBRARIES)
verbena_discover_tests(discovered_tests DEVICE --devices 2 TEST_PREFIX discovered. PROPERTIES TIMEOUT 60)
add_test(NAME discovery COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/listing.py" "${CMAKE_CTEST_COMMAND}")
set_tests_properties(discovery PROPERTIES TIMEOUT 60)
