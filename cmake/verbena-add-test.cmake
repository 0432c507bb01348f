function(_verbena_need_command caller)
  if(NOT TARGET verbena::command)
    message(FATAL_ERROR "${caller} needs the verbena command: build Verbena with VERBENA_COMMAND=ON")
  endif()

  # A sub-project builds the command only if something asks for it.
  if(TARGET verbena_cli AND NOT TARGET verbena_launcher)
    add_custom_target(verbena_launcher ALL)
    add_dependencies(verbena_launcher verbena_cli)
  endif()
endfunction()

# verbena_add_test(NAME name [DEVICE flag...] [WORKING_DIRECTORY folder] COMMAND program [argument...])
#
# Like add_test, but the command and its children run on a soft fabric that no other test shares. DEVICE holds
# further flags for `verbena run`. The program may be an executable target that is already defined.
function(verbena_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;WORKING_DIRECTORY" "DEVICE;COMMAND")
  if(NOT DEFINED arg_NAME OR NOT DEFINED arg_COMMAND OR DEFINED arg_UNPARSED_ARGUMENTS)
    list(JOIN ARGV " " given)
    message(FATAL_ERROR "verbena_add_test takes NAME name [DEVICE flag...] [WORKING_DIRECTORY folder] "
                        "COMMAND program [argument...], not: ${given}")
  endif()
  _verbena_need_command(verbena_add_test)

  list(GET arg_COMMAND 0 program)
  if(TARGET "${program}")
    get_target_property(type "${program}" TYPE)
    if(type STREQUAL "EXECUTABLE")
      string(REGEX REPLACE "^[^;]+" "$<TARGET_FILE:${program}>" arg_COMMAND "${arg_COMMAND}")
    endif()
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  # A test may have any name, but a fabric may not.
  string(MD5 fabric "${CMAKE_CURRENT_BINARY_DIR} ${arg_NAME}")
  string(SUBSTRING ${fabric} 0 16 fabric)
  add_test(NAME "${arg_NAME}" WORKING_DIRECTORY "${arg_WORKING_DIRECTORY}"
           COMMAND verbena::command run --fabric test-${fabric} ${arg_DEVICE} -- ${arg_COMMAND})
endfunction()

# verbena_discover_tests(target [DEVICE flag...] [TEST_PREFIX text] [WORKING_DIRECTORY folder]
#                        [PROPERTIES name value...])
#
# Like gtest_discover_tests, but each case runs on a soft fabric of its own. The cases are listed when CTest starts.
function(verbena_discover_tests target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TEST_PREFIX;WORKING_DIRECTORY" "DEVICE;PROPERTIES")
  if(NOT TARGET "${target}" OR DEFINED arg_UNPARSED_ARGUMENTS)
    list(JOIN ARGV " " given)
    message(FATAL_ERROR "verbena_discover_tests takes TARGET [DEVICE flag...] [TEST_PREFIX text] "
                        "[WORKING_DIRECTORY folder] [PROPERTIES name value...], not: ${given}")
  endif()
  _verbena_need_command(verbena_discover_tests)
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  string(MD5 call "${CMAKE_CURRENT_BINARY_DIR} ${ARGV}")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/verbena-tests-${call}")
  string(CONFIGURE [===[
set(launcher [==[$<TARGET_FILE:verbena::command>]==] run)
set(flags [==[@arg_DEVICE@]==])
set(program [==[$<TARGET_FILE:@target@>]==])
set(prefix [==[@arg_TEST_PREFIX@]==])
set(properties WORKING_DIRECTORY [==[@arg_WORKING_DIRECTORY@]==] SKIP_REGULAR_EXPRESSION [==[\[  SKIPPED \]]==]
    [==[@arg_PROPERTIES@]==])
execute_process(COMMAND ${launcher} --fabric list-@call@ ${flags} -- "${program}" --gtest_list_tests
                WORKING_DIRECTORY [==[@arg_WORKING_DIRECTORY@]==] TIMEOUT 60
                OUTPUT_VARIABLE listing RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  add_test("${prefix}@target@_NOT_LISTED" "${prefix}@target@_NOT_LISTED")
  return()
endif()
string(REGEX REPLACE " +#[^\n]*" "" listing "${listing}")
string(REGEX MATCHALL "\n(  [A-Za-z0-9_/]+|[A-Za-z0-9_/]+\\.)" lines "\n${listing}")
foreach(line IN LISTS lines)
  string(STRIP "${line}" word)
  if(word MATCHES "\\.$")
    set(suite "${word}")
    continue()
  endif()
  set(name "${prefix}${suite}${word}")
  string(MD5 fabric "@call@ ${name}")
  add_test("${name}" ${launcher} --fabric test-${fabric} ${flags} -- "${program}" "--gtest_filter=${suite}${word}")
  set_tests_properties("${name}" PROPERTIES ${properties})
  if("/${suite}${word}" MATCHES "[./]DISABLED_")
    set_tests_properties("${name}" PROPERTIES DISABLED ON)
  endif()
endforeach()
]===] content @ONLY)
  file(GENERATE OUTPUT "${script}-$<CONFIG>.cmake" CONTENT "${content}")
  get_property(has_several GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(configuration "${CMAKE_BUILD_TYPE}")
  if(has_several)
    set(configuration "\${CTEST_CONFIGURATION_TYPE}")
  endif()
  file(WRITE "${script}.cmake" "include(\"${script}-${configuration}.cmake\")\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}.cmake")
endfunction()
