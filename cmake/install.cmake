# Every path in the installed files is relative to the file itself, so the tree can be moved.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/verbena")
install(TARGETS verbena EXPORT verbena-targets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT verbena-targets NAMESPACE verbena:: DESTINATION "${package_dir}")
write_basic_package_version_file(verbena-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/verbena-config.cmake "${PROJECT_BINARY_DIR}/verbena-config-version.cmake"
        DESTINATION "${package_dir}")

file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
# A static library's users link what it needs themselves.
if(BUILD_SHARED_LIBS)
  set(private_requirements "")
else()
  set(private_requirements "librdmacm fmt")
  if(VERBENA_MLX5 AND MLX5_FOUND)
    string(APPEND private_requirements " libmlx5")
  endif()
endif()
configure_file(cmake/verbena.pc.in verbena.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/verbena.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
