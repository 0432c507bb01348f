verbena_suite(check FOLDERS . LIBRARIES PkgConfig::RDMACM PkgConfig::VERBS fmt::fmt)
target_compile_definitions(check_tests PRIVATE VERBENA_LAUNCHER="$<TARGET_FILE:verbena_cli>")
add_dependencies(check_tests verbena_cli)
if(TARGET verbena_soft_mlx5)
  target_sources(check_tests PRIVATE mlx5/umr_test.cpp)
  target_link_libraries(check_tests PRIVATE ${verbena_soft_mlx5_original})
endif()
verbena_test(check COMMAND $<TARGET_FILE:check_tests>)

# The library makes no mistake, but for those that a test marks with support::expected_mistake.
set(checked DEVICE --check --error-exitcode 9 COMMAND)
verbena_test(checked_library ${checked} $<TARGET_FILE:library_tests>)
verbena_test(checked_connect ${checked} $<TARGET_FILE:connect_tests> --gtest_filter=-SoftScale.*:*Parser.*)
verbena_test(checked_rdmapp ${checked} $<TARGET_FILE:rdmapp_tests>)
# The layer allocates, which these tests would count against the library.
verbena_test(checked_channel ${checked} $<TARGET_FILE:channel_tests> --gtest_filter=-SoftCost.*)
if(VERBENA_MLX5 AND MLX5_FOUND)
  verbena_test(checked_layout ${checked} $<TARGET_FILE:layout_tests> --gtest_filter=-SoftPlain*)
endif()

set(scripts "${PROJECT_SOURCE_DIR}/tests/examples")
verbena_test(checked_example_first ${checked} "${scripts}/first-program" $<TARGET_FILE:example_first>)
verbena_test(checked_example_echo ${checked} "${scripts}/echo-programs" $<TARGET_FILE_DIR:example_echo_server>)
verbena_test(checked_example_vote ${checked} "${PROJECT_SOURCE_DIR}/tests/docs/tutorial" $<TARGET_FILE:example_vote>)
file(GLOB examples CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/examples" "${PROJECT_SOURCE_DIR}/examples/*.cpp")
list(TRANSFORM examples REPLACE "\\.cpp$" "")
list(REMOVE_ITEM examples first echo_client echo_server vote)
foreach(name IN LISTS examples)
  verbena_test(checked_example_${name} ${checked} "${scripts}/alone" $<TARGET_FILE:example_${name}>)
endforeach()

# Nor do rdma-core's programs, which cannot load a device that was built with a sanitizer.
if(NOT VERBENA_SANITIZE)
  foreach(kind rc srq ud)
    verbena_test(checked_${kind}_pingpong ${checked} bash "${PROJECT_SOURCE_DIR}/tests/soft/pingpong" ibv_${kind}_pingpong -c -e)
  endforeach()
  verbena_test(checked_rping ${checked} "${PROJECT_SOURCE_DIR}/tests/cm/pair.sh"
    "rping -s -a 127.0.0.1 -C 20 -V" "rping -c -a 127.0.0.1 -C 20 -V -v" rdma-ping-19)
endif()
