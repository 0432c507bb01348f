# These need no setting of the soft device, so they also run on the kernel's.
verbena_suite(rdmapp FOLDERS . LIBRARIES verbena::rdmapp)
target_compile_definitions(rdmapp_tests PRIVATE VERBENA_IS_SANITIZED=${verbena_is_sanitized})
verbena_test(rdmapp COMMAND $<TARGET_FILE:rdmapp_tests>)
verbena_test(rdmapp_chaos DEVICE --chaos 1 COMMAND $<TARGET_FILE:rdmapp_tests>)
