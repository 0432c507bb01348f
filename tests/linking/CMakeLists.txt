# The library's own objects, linked as the shared library is. Nothing is compiled twice.
add_library(shared_verbena SHARED $<TARGET_OBJECTS:verbena>)
get_target_property(needs verbena LINK_LIBRARIES)
target_link_libraries(shared_verbena PUBLIC ${needs})
verbena_export_api_only(shared_verbena)

add_executable(shared_library_tests $<TARGET_OBJECTS:library_tests>)
target_link_libraries(shared_library_tests PRIVATE verbena_test_main shared_verbena)
verbena_test(shared_library COMMAND shared_library_tests)

get_directory_property(users DIRECTORY "${PROJECT_SOURCE_DIR}/examples" BUILDSYSTEM_TARGETS)
list(APPEND users channel_tests hostile_tests layout_tests rdmapp_tests rpc_tests verbena_bench verbena_cli)
list(TRANSFORM users REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_test(NAME exports COMMAND_EXPAND_LISTS
         COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/exports" $<TARGET_FILE:shared_verbena> $<TARGET_FILE:verbena> ${users})

# These test internals too, which a shared library hides.
if(BUILD_SHARED_LIBS)
  target_link_libraries(connect_tests PRIVATE $<TARGET_OBJECTS:verbena> ${needs})
endif()

# verbena::soft, with no launcher.
add_executable(linked_first $<TARGET_OBJECTS:example_first>)
target_link_libraries(linked_first PRIVATE shared_verbena verbena::soft)
add_test(NAME linked_first COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/first-program" $<TARGET_FILE:linked_first>)
string(RANDOM fabric)
set_tests_properties(linked_first PROPERTIES ENVIRONMENT VERBENA_FABRIC=${fabric} TIMEOUT 300)

# A user's program whose linker would give it an RPATH to rdma-core still lands on the soft device.
add_executable(rpath_first $<TARGET_OBJECTS:example_first>)
get_target_property(options rpath_first LINK_OPTIONS)
list(TRANSFORM options REPLACE "enable-new-dtags" "disable-new-dtags,-rpath,${verbena_ibverbs_LIBDIR}")
set_target_properties(rpath_first PROPERTIES LINK_OPTIONS "${options}")
target_link_libraries(rpath_first PRIVATE verbena::verbena)
verbena_test(rpath_first COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/first-program" $<TARGET_FILE:rpath_first>)

# A name that no fabric could have, and an argument that looks like a list.
verbena_add_test(NAME "helper_takes/any:name_however_long_it_may_happen_to_be" WORKING_DIRECTORY /
                 COMMAND sh -c "false; test $PWD = /")
