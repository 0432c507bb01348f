add_test(NAME dev_without_apt COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/dev-without-apt")
set_tests_properties(dev_without_apt PROPERTIES TIMEOUT 300)
