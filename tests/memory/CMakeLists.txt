# These need 300 MiB of reserved huge pages and fail without, so only tests/kernel runs them. The rest of this
# folder is part of library_tests.
verbena_suite(huge_page FOLDERS huge_pages LIBRARIES verbena::verbena)

# Only the program has the sanitizer, unless the whole tree does.
if(NOT VERBENA_SANITIZE MATCHES thread)
  add_executable(stale_view sanitized/stale_view.cpp)
  target_compile_options(stale_view PRIVATE -O0 -fsanitize=address)
  target_link_options(stale_view PRIVATE -fsanitize=address)
  target_link_libraries(stale_view PRIVATE verbena::verbena)
  verbena_test(stale_view COMMAND $<TARGET_FILE:stale_view>)
  verbena_test(stale_view_with_own_options COMMAND env ASAN_OPTIONS=detect_leaks=0 $<TARGET_FILE:stale_view>)
  set_tests_properties(stale_view stale_view_with_own_options PROPERTIES
                       PASS_REGULAR_EXPRESSION "live views were read.*use-after-poison")
endif()
