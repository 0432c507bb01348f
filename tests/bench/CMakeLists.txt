find_package(nlohmann_json 3 REQUIRED)

verbena_suite(bench FOLDERS . LIBRARIES verbena_bench nlohmann_json::nlohmann_json)
target_compile_definitions(bench_tests PRIVATE VERBENA_PROGRAM="$<TARGET_FILE:verbena_cli>")
add_dependencies(bench_tests verbena_cli)
verbena_test(bench COMMAND $<TARGET_FILE:bench_tests>)

# Every workload that needs no other program runs and checks its data. The figures mean nothing.
verbena_test(bench_compare COMMAND $<TARGET_FILE:compare> --rounds 1 --count 20 --chart chart.svg
             send-verbs channel channel-1m call call-1m read-1m write-1m write-malloc posts completions idle-* connect register allocate
             one-core cache-line adaptive read-verbs write-rate-verbs local-*)
