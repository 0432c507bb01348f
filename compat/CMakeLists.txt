# verbena::rdmapp is headers alone, which are installed beside the library's.
add_library(verbena_rdmapp INTERFACE)
add_library(verbena::rdmapp ALIAS verbena_rdmapp)
set_target_properties(verbena_rdmapp PROPERTIES EXPORT_NAME rdmapp)
target_include_directories(verbena_rdmapp INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>")
target_link_libraries(verbena_rdmapp INTERFACE verbena::verbena)
