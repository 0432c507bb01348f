# Plain librdmacm, which passes on the kernel's too.
verbena_suite(cm FOLDERS . LIBRARIES PkgConfig::RDMACM PkgConfig::VERBS Threads::Threads)
verbena_test(cm COMMAND $<TARGET_FILE:cm_tests>)
verbena_test(cm_roce DEVICE --profile roce COMMAND $<TARGET_FILE:cm_tests>)

verbena_suite(soft_cm FOLDERS soft LIBRARIES PkgConfig::RDMACM PkgConfig::VERBS verbena_soft_settings fmt::fmt)
# Only root can play another user.
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT user STREQUAL "0")
  set(filter --gtest_filter=-AsRoot*)
endif()
verbena_test(soft_cm COMMAND $<TARGET_FILE:soft_cm_tests> ${filter})
