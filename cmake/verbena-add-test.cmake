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
  if(NOT TARGET verbena::command)
    message(FATAL_ERROR "verbena_add_test needs the verbena command: build Verbena with VERBENA_COMMAND=ON")
  endif()

  # A sub-project builds the command only if something asks for it.
  if(TARGET verbena_cli AND NOT TARGET verbena_launcher)
    add_custom_target(verbena_launcher ALL)
    add_dependencies(verbena_launcher verbena_cli)
  endif()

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
