# Suites whose names start with Soft need the soft device at its defaults. The others pass on any device.
verbena_suite(rpc FOLDERS . LIBRARIES verbena::verbena fmt::fmt)
target_sources(rpc_tests PRIVATE ../hostile/allocations.cpp)

set(anywhere $<TARGET_FILE:rpc_tests> --gtest_filter=-Soft*)
verbena_test(rpc COMMAND $<TARGET_FILE:rpc_tests>)
verbena_test(rpc_chaos DEVICE --chaos 1 COMMAND ${anywhere})
verbena_test_on_every_nic(rpc COMMAND ${anywhere})

add_executable(rpc_model_pair programs/model_pair.cpp)
target_compile_options(rpc_model_pair PRIVATE -O0)
target_include_directories(rpc_model_pair PRIVATE .. "${PROJECT_SOURCE_DIR}/soft/include")
target_link_libraries(rpc_model_pair PRIVATE verbena::verbena fmt::fmt GTest::gtest GTest::gmock ${CMAKE_DL_LIBS})

pkg_check_modules(PROTOBUF REQUIRED IMPORTED_TARGET protobuf)
add_executable(rpc_protobuf protobuf/round_trip.cpp)
target_compile_options(rpc_protobuf PRIVATE -O0)
target_link_libraries(rpc_protobuf PRIVATE verbena::verbena PkgConfig::PROTOBUF)
verbena_test(rpc_protobuf COMMAND $<TARGET_FILE:rpc_protobuf>)
