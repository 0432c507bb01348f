add_library(verbena_bench STATIC comparisons.cpp process.cpp rivals.cpp workloads.cpp)
target_include_directories(verbena_bench INTERFACE .)
target_link_libraries(verbena_bench PUBLIC verbena::verbena PRIVATE fmt::fmt)
