option(VERBENA_FUZZ "Build the libFuzzer target (needs clang)" OFF)
if(NOT VERBENA_FUZZ)
  return()
endif()

# The parsers are compiled again, since they need the fuzzer's instrumentation.
set(parsers base/errors.cpp channel/wire.cpp connect/address.cpp connect/handshake.cpp connect/private_data.cpp
  memory/remote_mr.cpp rpc/protocol.cpp)
list(TRANSFORM parsers PREPEND "${PROJECT_SOURCE_DIR}/src/")
add_executable(fuzz_parsers parsers.cpp ${parsers})
target_include_directories(fuzz_parsers PRIVATE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_compile_options(fuzz_parsers PRIVATE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
# libFuzzer puts the C++ library ahead of a shared runtime, which must come first.
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer,address,undefined -static-libsan)
target_link_libraries(fuzz_parsers PRIVATE fmt::fmt)
