enable_language(C)
find_package(rapidcheck REQUIRED)

add_executable(plain_peer programs/plain_peer.c)
# The project's options are for C++, and a sanitizer's runtime must be the C++ compiler's.
set_target_properties(plain_peer PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra" LINKER_LANGUAGE CXX)
target_link_libraries(plain_peer PRIVATE PkgConfig::RDMACM PkgConfig::VERBS)

# Suites whose names start with Soft need the soft device at its defaults. The others pass on any device.
verbena_suite(connect FOLDERS . LIBRARIES verbena::verbena PkgConfig::RDMACM fmt::fmt rapidcheck)
target_include_directories(connect_tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(connect_tests PRIVATE VERBENA_PLAIN_PEER="$<TARGET_FILE:plain_peer>")
add_dependencies(connect_tests plain_peer)

set(anywhere $<TARGET_FILE:connect_tests> --gtest_filter=-Soft*:*Parser.*)
verbena_test(connect COMMAND $<TARGET_FILE:connect_tests> --gtest_filter=-SoftScale.*)
# Sanitizers replace the allocator whose figures these read, and would make them slow.
if(NOT VERBENA_SANITIZE)
  verbena_test(connect_scale COMMAND $<TARGET_FILE:connect_tests> --gtest_filter=SoftScale.*)
endif()
verbena_test(connect_roce DEVICE --profile roce COMMAND ${anywhere})
verbena_test(connect_chaos DEVICE --chaos 1 COMMAND ${anywhere})
verbena_test(connect_smallest DEVICE ${smallest_limits} COMMAND ${anywhere})
verbena_test_on_every_nic(connect COMMAND ${anywhere})

add_executable(connect_scenarios programs/scenarios.cpp)
target_link_libraries(connect_scenarios PRIVATE verbena::verbena)
target_compile_options(connect_scenarios PRIVATE -O0)
file(GLOB kernel_devices /sys/class/infiniband/*)
if(NOT kernel_devices)
  add_test(NAME connect_no_device COMMAND connect_scenarios no-device)
endif()
