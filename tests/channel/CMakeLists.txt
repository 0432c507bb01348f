# Suites whose names start with Soft need the soft device at its defaults. The others pass on any device.
verbena_suite(channel FOLDERS . LIBRARIES verbena::verbena fmt::fmt)
target_sources(channel_tests PRIVATE ../hostile/allocations.cpp)

set(anywhere $<TARGET_FILE:channel_tests> --gtest_filter=-Soft*)
verbena_test(channel COMMAND $<TARGET_FILE:channel_tests> --gtest_filter=-SoftScale.*)
# Sanitizers add to the memory that this counts.
if(NOT VERBENA_SANITIZE)
  verbena_test(channel_scale COMMAND $<TARGET_FILE:channel_tests> --gtest_filter=SoftScale.*)
endif()
foreach(seed 1 2)
  verbena_test(channel_chaos_${seed} DEVICE --chaos ${seed} COMMAND ${anywhere})
endforeach()
verbena_test(channel_smallest DEVICE ${smallest_limits} COMMAND ${anywhere})
verbena_test(channel_smallest_chaos DEVICE ${smallest_limits} --chaos 3 --profile roce COMMAND ${anywhere})
verbena_test_on_every_nic(channel COMMAND ${anywhere})
