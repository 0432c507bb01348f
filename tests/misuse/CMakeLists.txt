# What a compiler must say of a mistake. Those that a concept can show are asserted in tests/queue/buffer_test.cpp.
if(VERBENA_SANITIZE)
  return()
endif()
list(TRANSFORM VERBS_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE verbs_headers)

function(verbena_misuse name compiler words)
  add_test(NAME misuse_${name} COMMAND "${compiler}" -std=c++20 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include"
           ${verbs_headers} -x c++ "${CMAKE_CURRENT_SOURCE_DIR}/${name}.misuse")
  set_tests_properties(misuse_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${words}" TIMEOUT 300)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  verbena_misuse(owning_lambda "${CMAKE_CXX_COMPILER}" "scoped.*give it a name first.*connect.*give it a name first")
endif()

find_program(VERBENA_CLANG NAMES clang++-19 clang++-20 clang++-21)
if(VERBENA_CLANG)
  verbena_misuse(dangling_view "${VERBENA_CLANG}" "'text'.*Wdangling.*'bytes'.*Wdangling.*'slice'.*Wdangling")
endif()
