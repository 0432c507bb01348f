# These need 300 MiB of reserved huge pages and fail without, so only tests/kernel runs them. The rest of this
# folder is part of library_tests.
verbena_suite(huge_page FOLDERS huge_pages LIBRARIES verbena::verbena)
