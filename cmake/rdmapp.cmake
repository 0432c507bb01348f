# The headers are installed with the library's. This follows install.cmake, whose export set it joins.
add_library(verbena_rdmapp INTERFACE)
add_library(verbena::rdmapp ALIAS verbena_rdmapp)
set_target_properties(verbena_rdmapp PROPERTIES EXPORT_NAME rdmapp)
target_link_libraries(verbena_rdmapp INTERFACE verbena::verbena)
install(TARGETS verbena_rdmapp EXPORT verbena-targets)

configure_file(cmake/verbena-rdmapp.pc.in verbena-rdmapp.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/verbena-rdmapp.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
