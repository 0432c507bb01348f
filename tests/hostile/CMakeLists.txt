# The library, on a soft device that misbehaves.
verbena_suite(hostile FOLDERS . LIBRARIES verbena::verbena)
verbena_test(hostile COMMAND $<TARGET_FILE:hostile_tests> --gtest_filter=-Long.*)
if(NOT VERBENA_SANITIZE)
  verbena_test(hostile_long COMMAND $<TARGET_FILE:hostile_tests> --gtest_filter=Long.*)
endif()
