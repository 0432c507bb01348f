# verbena::rdmapp is headers alone, which lie beside the library's.
add_library(verbena_rdmapp INTERFACE)
add_library(verbena::rdmapp ALIAS verbena_rdmapp)
set_target_properties(verbena_rdmapp PROPERTIES EXPORT_NAME rdmapp)
target_link_libraries(verbena_rdmapp INTERFACE verbena::verbena)
