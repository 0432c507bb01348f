# Every path in the installed files is relative to the file itself, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS verbena verbena_rdmapp verbena_soft EXPORT verbena-targets
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/ compat/rdmapp TYPE INCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/verbena" RENAME copyright)
if(VERBENA_COMMAND)
  set_target_properties(verbena_cli PROPERTIES EXPORT_NAME command)
  install(TARGETS verbena_cli EXPORT verbena-targets)
endif()

# A static library's users link what it needs themselves.
set(static_requirements "")
if(NOT BUILD_SHARED_LIBS)
  list(JOIN private_modules " " static_modules)
  set(static_requirements "${static_modules} fmt")
elseif(VERBENA_COMMAND)
  file(RELATIVE_PATH lib_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_property(TARGET verbena_cli APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${lib_from_bin}")
endif()

# find_package, which also takes the build tree.
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/verbena")
set(built_package "${PROJECT_BINARY_DIR}/${package_dir}")
configure_file(cmake/verbena-config.cmake.in "${built_package}/verbena-config.cmake" @ONLY)
configure_file(cmake/verbena-add-test.cmake "${built_package}" COPYONLY)
write_basic_package_version_file("${built_package}/verbena-config-version.cmake" COMPATIBILITY SameMajorVersion)
export(EXPORT verbena-targets NAMESPACE verbena:: FILE "${built_package}/verbena-targets.cmake")
install(EXPORT verbena-targets NAMESPACE verbena:: DESTINATION "${package_dir}")
foreach(part config config-version add-test)
  install(FILES "${built_package}/verbena-${part}.cmake" DESTINATION "${package_dir}")
endforeach()

# pkg-config.
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
foreach(module verbena verbena-rdmapp)
  configure_file(cmake/${module}.pc.in ${module}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${module}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()
