# A shared library exports the classes that the public headers define and the functions that they declare,
# and nothing else. The list is read from the headers, so they need no annotation. tests/linking checks it.

# Gives the mangled names, such as 7verbena6detail9operation, of a header's classes and free functions. What is at
# namespace scope starts in the first column, as clang-format leaves it.
function(verbena_names_in header result)
  file(READ "${header}" text)
  string(REGEX REPLACE "\\[\\[[^]]*\\]\\] ?" "" text "${text}")
  string(REGEX REPLACE "[][;]" "," text "${text}")  # These mean something in a list.
  string(REGEX MATCHALL "\n([a-z}]| +class | +struct )[^\n]*" lines "${text}")
  set(scopes "")
  set(names "")
  foreach(line IN LISTS lines)
    if(line MATCHES "^\nnamespace ([a-z_:]+) {")
      list(APPEND scopes ${CMAKE_MATCH_1})
    elseif(line MATCHES "^\n} +// namespace")
      list(POP_BACK scopes)
    elseif(line MATCHES "^\n +(class|struct) ([a-z0-9_]+) ")
      string(LENGTH ${CMAKE_MATCH_2} length)
      list(APPEND names "${name}*${length}${CMAKE_MATCH_2}")  # Nested in the last one, at any depth.
    elseif(scopes AND line MATCHES "^\n(class|struct) ([a-z0-9_:]+) |^[^(=]*[\n *&]([a-z0-9_]+)\\(")
      string(REPLACE "::" ";" parts "${scopes};${CMAKE_MATCH_2}${CMAKE_MATCH_3}")
      set(name "")
      foreach(part IN LISTS parts)
        string(LENGTH ${part} length)
        string(APPEND name ${length}${part})
      endforeach()
      list(APPEND names ${name})
    endif()
  endforeach()
  set(${result} ${names} PARENT_SCOPE)
endfunction()

function(verbena_export_api_only target)
  # Whoever calls an inline function has its own copy.
  set_target_properties(${target} PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "SHARED_LIBRARY")
    return()
  endif()

  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/verbena/*.h")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(patterns "")
  foreach(header IN LISTS headers)
    verbena_names_in("${header}" names)
    foreach(name IN LISTS names)
      string(APPEND patterns "    _ZT[VIS]N${name}E;\n")  # The vtable and typeinfo.
      # Functions, those with qualifiers, and thunks. An I would begin a template's arguments, and 4impl is hidden.
      foreach(kind N N[KRO] NK[RO] Thn*_N)
        foreach(member [!I4] 4[!i] 4i[!m])
          string(APPEND patterns "    _Z${kind}${name}${member}*;\n")
        endforeach()
      endforeach()
    endforeach()
  endforeach()

  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{\n  global:\n${patterns}  local: *;\n};\n" @ONLY)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${script}")
endfunction()
