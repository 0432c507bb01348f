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

# A program that was built without a sanitizer cannot load a device that was built with one.
if(NOT VERBENA_SANITIZE)
  set(pingpong bash "${CMAKE_CURRENT_SOURCE_DIR}/pingpong")
  verbena_test(ibv_devinfo COMMAND ibv_devinfo -v)
  set_tests_properties(ibv_devinfo PROPERTIES PASS_REGULAR_EXPRESSION "verbena0.*PORT_ACTIVE.*GID\\[  3\\]")
  verbena_test(ibv_rc_pingpong COMMAND ${pingpong} ibv_rc_pingpong -c)
  verbena_test(ibv_rc_pingpong_events COMMAND ${pingpong} ibv_rc_pingpong -c -e)
  verbena_test(ibv_rc_pingpong_roce DEVICE --profile roce COMMAND ${pingpong} ibv_rc_pingpong -c -g 1)
  verbena_test(ibv_srq_pingpong COMMAND ${pingpong} ibv_srq_pingpong -c)
  verbena_test(ibv_ud_pingpong COMMAND ${pingpong} ibv_ud_pingpong -c)
  verbena_test(ibv_ud_pingpong_roce DEVICE --profile roce COMMAND ${pingpong} ibv_ud_pingpong -c -e -g 1)
endif()
