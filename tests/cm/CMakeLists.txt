pkg_check_modules(CM_TESTED REQUIRED IMPORTED_TARGET librdmacm)

# Plain librdmacm, which passes on the kernel's too.
verbena_suite(cm FOLDERS . LIBRARIES PkgConfig::CM_TESTED PkgConfig::VERBS Threads::Threads)
verbena_test(cm COMMAND $<TARGET_FILE:cm_tests>)
verbena_test(cm_roce DEVICE --profile roce COMMAND $<TARGET_FILE:cm_tests>)

verbena_suite(soft_cm FOLDERS soft LIBRARIES PkgConfig::CM_TESTED PkgConfig::VERBS verbena_soft_settings fmt::fmt)
target_sources(soft_cm_tests PRIVATE "${PROJECT_SOURCE_DIR}/soft/fabric/names.cpp")
# Only root can play another user.
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT user STREQUAL "0")
  set(filter --gtest_filter=-AsRoot*)
endif()
verbena_test(soft_cm COMMAND $<TARGET_FILE:soft_cm_tests> ${filter})

# Debian's programs have no sanitizer runtime, so they cannot load a library that needs one.
if(NOT VERBENA_SANITIZE)
  set(pair "${CMAKE_CURRENT_SOURCE_DIR}/pair.sh")
  verbena_test(rping COMMAND "${pair}" "rping -s -a 127.0.0.1 -C 10 -V" "rping -c -a 127.0.0.1 -C 10 -V -v" rdma-ping-9)
  verbena_test(ucmatose COMMAND "${pair}" "ucmatose -c 4" "ucmatose -c 4 -s 127.0.0.1" "return status 0")
  verbena_test(udaddy COMMAND "${pair}" udaddy "udaddy -s 127.0.0.1" "return status 0")
  verbena_test(rdma_server COMMAND "${pair}" rdma_server "rdma_client -s 127.0.0.1" "rdma_client: end 0")
endif()
