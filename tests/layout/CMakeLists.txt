find_package(rapidcheck REQUIRED)

# Suites whose names start with Soft need the soft device, and most of them its UMR. The others pass on any device.
verbena_suite(layout FOLDERS . LIBRARIES verbena::verbena rapidcheck)

set(umr_filter "")
if(NOT VERBENA_MLX5)
  set(umr_filter :SoftUmr*)
endif()
set(with_umr $<TARGET_FILE:layout_tests> --gtest_filter=-SoftPlain*${umr_filter})
verbena_test(layout COMMAND ${with_umr})
verbena_test(layout_chaos DEVICE --chaos 1 COMMAND ${with_umr})
verbena_test(layout_smallest DEVICE ${smallest_limits} --chaos 2 COMMAND ${with_umr})
verbena_test(layout_plain DEVICE --limit umr=0 --limit windows=0 COMMAND $<TARGET_FILE:layout_tests> --gtest_filter=-SoftUmr*)
verbena_test_on_every_nic(layout COMMAND $<TARGET_FILE:layout_tests> --gtest_filter=-SoftUmr*)
