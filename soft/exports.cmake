# Makes `target` a stand-in for one of rdma-core's libraries: the same soname, symbols and symbol versions.
#
# Stock programs bind every symbol at start, and providers import private ones whose version differs
# between releases. So the list comes from the installed library. Each symbol gets a weak definition that
# fails with EOPNOTSUPP, in the convention of its declaration in HEADERS, and our own definitions win.
function(verbena_stand_in target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;ERROR_STATUS" "HEADERS;EXTRA_SYMBOLS")
  find_library(${target}_original ${arg_NAME} REQUIRED)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${${target}_original}")
  execute_process(COMMAND "${CMAKE_NM}" -D --defined-only "${${target}_original}"
                  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)

  set(source "#include \"abi/unsupported.h\"\n")
  set(declarations "")
  foreach(header IN LISTS arg_HEADERS)
    string(APPEND source "#include <${header}>\n")
    file(READ "${VERBS_INCLUDEDIR}/${header}" text)
    string(APPEND declarations "${text}")
  endforeach()
  # A comment or a macro may name a function that nothing declares.
  string(REGEX REPLACE [[/\*[^*]*\*+([^/*][^*]*\*+)*/]] "" declarations "${declarations}")
  string(REGEX REPLACE "#define([^\n]*\\\\\n)*[^\n]*" "" declarations "${declarations}")

  string(REGEX MATCHALL " [TBD] [A-Za-z0-9_]+@@[A-Z0-9_.]+" symbols "${listing}")
  set(versions "")
  foreach(symbol IN LISTS symbols)
    string(REGEX MATCH " (.) (.+)@@(.+)" symbol "${symbol}")
    set(kind ${CMAKE_MATCH_1})
    set(name ${CMAKE_MATCH_2})
    list(APPEND versions ${CMAKE_MATCH_3})
    string(APPEND names_in_${CMAKE_MATCH_3} "  ${name};\n")
    if(NOT kind STREQUAL "T")
      string(APPEND source "[[gnu::weak]] long stub_${name} asm(\"${name}\");\n")
      continue()
    endif()
    if(declarations MATCHES "[ *\n]${name}\\(")
      set(result "decltype(soft::abi::result_of(&${name}))")
    elseif(declarations MATCHES "[ *\n](_+${name})\\(")
      # A macro has taken over this older symbol's name, and leads to that function.
      set(result "decltype(soft::abi::result_of(&${CMAKE_MATCH_1}))")
    elseif(name MATCHES "open_device|alloc_context")
      set(result "void *")
    else()
      set(result "int")
    endif()
    string(APPEND source "[[gnu::weak]] ${result} stub_${name}() asm(\"${name}\");\n"
           "${result} stub_${name}() { return soft::abi::unsupported<${result}>(\"${name}\", ${arg_ERROR_STATUS}); }\n")
  endforeach()

  list(REMOVE_DUPLICATES versions)
  set(script "")
  foreach(version IN LISTS versions)
    string(APPEND script "${version} {\n${names_in_${version}}};\n")
  endforeach()
  string(APPEND script "VERBENA_1 {\n")
  if(arg_EXTRA_SYMBOLS)
    string(APPEND script "  global: ${arg_EXTRA_SYMBOLS};\n")  # A list has the separators that the linker wants.
  endif()
  string(APPEND script "  local: *;\n};\n")

  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${arg_NAME}")
  file(CONFIGURE OUTPUT "${generated}_unsupported.cpp" CONTENT "${source}" @ONLY)
  file(CONFIGURE OUTPUT "${generated}.map" CONTENT "${script}" @ONLY)
  target_sources(${target} PRIVATE "${generated}_unsupported.cpp")
  set_source_files_properties("${generated}_unsupported.cpp" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # The service thread runs this library's code, so a dlclose must not unload it.
  target_link_options(${target} PRIVATE "LINKER:--version-script=${generated}.map" "LINKER:-z,nodelete")
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${arg_NAME} SOVERSION 1 LINK_DEPENDS "${generated}.map"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${VERBENA_SOFT_DIR}")
  install(TARGETS ${target} LIBRARY DESTINATION "${VERBENA_SOFT_DIR}" NAMELINK_SKIP)
endfunction()
