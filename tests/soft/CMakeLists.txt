verbena_suite(soft FOLDERS . LIBRARIES PkgConfig::VERBS verbena_soft_settings)
target_compile_definitions(soft_tests PRIVATE VERBENA_LAUNCHER="$<TARGET_FILE:verbena_cli>")
add_dependencies(soft_tests verbena_cli)

# Only root can play another user.
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT user STREQUAL "0")
  set(filter --gtest_filter=-AsRoot*)
endif()
verbena_test(soft COMMAND $<TARGET_FILE:soft_tests> ${filter})
verbena_test(verbs_roce DEVICE --profile roce COMMAND $<TARGET_FILE:verbs_tests>)
