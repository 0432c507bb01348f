verbena_suite(cp FOLDERS . LIBRARIES verbena_cp)
verbena_test(cp_peers COMMAND $<TARGET_FILE:cp_tests>)

add_executable(like_nfs programs/like_nfs.cpp)
set(copies "${CMAKE_CURRENT_SOURCE_DIR}/copies" $<TARGET_FILE:verbena_cli> $<TARGET_FILE:like_nfs>)
verbena_test(cp COMMAND ${copies})
verbena_test(cp_chaos DEVICE --chaos 1 COMMAND ${copies} OnAnyFileSystem Copies)
