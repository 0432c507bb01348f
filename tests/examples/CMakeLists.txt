verbena_test(example_first COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/first-program" $<TARGET_FILE:example_first>)
verbena_test(example_echo COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/echo-programs" $<TARGET_FILE_DIR:example_echo_server>)
add_test(NAME example_failed_accept COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/failed-accept" $<TARGET_FILE:verbena_cli>
                                            $<TARGET_FILE_DIR:example_vote>)
set_tests_properties(example_failed_accept PROPERTIES TIMEOUT 300)

# tests/docs runs the tutorial's. The others need no peer.
# Each must succeed, and print what its NAME.out holds, if there is one.
file(GLOB examples CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/examples" "${PROJECT_SOURCE_DIR}/examples/*.cpp")
list(TRANSFORM examples REPLACE "\\.cpp$" "")
list(REMOVE_ITEM examples first echo_client echo_server vote)
foreach(name IN LISTS examples)
  verbena_test(example_${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/alone" $<TARGET_FILE:example_${name}>)
endforeach()
