find_package(GTest REQUIRED)
# Some suites use rdma-core alone, and find it as any program would.
pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm)

add_library(verbena_test_main OBJECT support/forks_under_tsan.cpp support/main.cpp)
target_include_directories(verbena_test_main PUBLIC . "${PROJECT_SOURCE_DIR}/soft/include")
target_link_libraries(verbena_test_main PUBLIC GTest::gtest GTest::gmock ${CMAKE_DL_LIBS})

if(VERBENA_PRECOMPILE)
  # It is an executable since the suites are: a precompiled header serves only the flags that it was made with.
  file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
  add_executable(verbena_test_headers "${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp")
  target_link_libraries(verbena_test_headers PRIVATE verbena_test_main)
  target_include_directories(verbena_test_headers PRIVATE "${PROJECT_SOURCE_DIR}/include" ${VERBS_INCLUDE_DIRS})
  target_compile_options(verbena_test_headers PRIVATE -O0)
  target_precompile_headers(verbena_test_headers PRIVATE <gmock/gmock.h> <random> <verbena/verbena.h>)
endif()

# One program from the folders given.
function(verbena_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LIBRARIES")
  list(TRANSFORM arg_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE verbena_test_main ${arg_LIBRARIES})
  # Optimising a test takes longer than running it.
  target_compile_options(${name}_tests PRIVATE -O0)
  if(VERBENA_PRECOMPILE)
    target_precompile_headers(${name}_tests REUSE_FROM verbena_test_headers)
  endif()
endfunction()

# verbena_add_test, with a deadline.
function(verbena_test name)
  verbena_add_test(NAME ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

set(smallest_limits queue_depth=2 srq_depth=1 cq_depth=16 inline_size=0 entries=1 message_size=4K mtu=256)
list(TRANSFORM smallest_limits PREPEND --limit=)

# The same test on each of the other cards, and on the least of them under chaos.
function(verbena_test_on_every_nic name)
  foreach(nic broadcom intel minimal)
    verbena_test(${name}_${nic} DEVICE --nic ${nic} ${ARGN})
  endforeach()
  verbena_test(${name}_minimal_chaos DEVICE --nic minimal --chaos 5 ${ARGN})
endfunction()

verbena_suite(verbs FOLDERS verbs LIBRARIES PkgConfig::VERBS)
verbena_test(verbs COMMAND $<TARGET_FILE:verbs_tests>)

# The library. These need no setting of the soft device, so they also run on the kernel's.
verbena_suite(library FOLDERS asio loop memory queue LIBRARIES verbena::verbena)
verbena_unite_by_folder(library_tests)
# Asio uses fences, which ThreadSanitizer does not model. Its tests have one thread.
target_compile_options(library_tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
verbena_test(library COMMAND $<TARGET_FILE:library_tests>)
foreach(seed 1 2 3)
  verbena_test(library_chaos_${seed} DEVICE --chaos ${seed} COMMAND $<TARGET_FILE:library_tests>)
endforeach()
verbena_test(library_smallest DEVICE ${smallest_limits} COMMAND $<TARGET_FILE:library_tests>)
verbena_test(library_smallest_chaos DEVICE ${smallest_limits} --chaos 4 --profile roce COMMAND $<TARGET_FILE:library_tests>)
verbena_test_on_every_nic(library COMMAND $<TARGET_FILE:library_tests>)

add_executable(soak soak/soak.cpp)
target_include_directories(soak PRIVATE .)
target_link_libraries(soak PRIVATE verbena::verbena)

# A folder with a CMakeLists.txt is a suite of its own. The one in install/ is a user's project.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/.*" "")
list(REMOVE_ITEM suites install)
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()

# Only `./dev soak` and `./dev test-kernel` run these.
if(VERBENA_SANITIZE)
  set_target_properties(soak huge_page_tests PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
