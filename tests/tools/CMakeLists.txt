# `./dev lint` runs tidy_test.py, which needs its packages.
add_test(NAME dev_without_apt COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/dev-without-apt")
add_test(NAME layers COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/layers_test.py")
set_tests_properties(dev_without_apt layers PROPERTIES TIMEOUT 300)
