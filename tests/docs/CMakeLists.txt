set(check "${CMAKE_CURRENT_SOURCE_DIR}/check.py")
add_test(NAME docs_links COMMAND "${check}" links)
add_test(NAME docs_errors COMMAND "${check}" errors)
# Nothing in it runs, so a sanitizer has nothing to add.
if(NOT VERBENA_SANITIZE)
  list(TRANSFORM VERBS_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE verbs_headers)
  add_test(NAME docs_code COMMAND "${check}" code "${CMAKE_CXX_COMPILER}" ${verbs_headers})
endif()

verbena_test(docs_tutorial COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/tutorial" $<TARGET_FILE:example_vote>)
