verbena_suite(soft FOLDERS . LIBRARIES PkgConfig::VERBS verbena_soft_settings fmt::fmt)
target_compile_definitions(soft_tests PRIVATE VERBENA_LAUNCHER="$<TARGET_FILE:verbena_cli>"
  VERBENA_SOFT_IS_SANITIZED=${verbena_is_sanitized})
add_dependencies(soft_tests verbena_cli)

# Only root can play another user.
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT user STREQUAL "0")
  set(filter --gtest_filter=-AsRoot*)
endif()
verbena_test(soft COMMAND $<TARGET_FILE:soft_tests> ${filter})
verbena_test(verbs_roce DEVICE --profile roce COMMAND $<TARGET_FILE:verbs_tests>)

# Spin exits with 0 whatever it finds.
foreach(protocol COMPLETION SHARED KEYS)
  string(TOLOWER model_${protocol} name)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_test(NAME ${name} WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${name}"
           COMMAND spin -D${protocol} -run -O0 "${PROJECT_SOURCE_DIR}/soft/shm/protocols.pml")
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 PASS_REGULAR_EXPRESSION "errors: 0"
                       FAIL_REGULAR_EXPRESSION "too small;Search not completed")
endforeach()
