# `cpack` makes one Debian package of all that is installed.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbena project")
set(CPACK_PACKAGE_DESCRIPTION "The library and its headers, the soft device, and the verbena command.")
# Not the Python package, which would tie it to one interpreter.
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};Unspecified;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)

# What the binaries load is read from them. No shlibs file is made: it would offer the soft device as libibverbs.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# What building against the package needs. The first also has libmlx5.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libibverbs-dev, librdmacm-dev, pkg-config")
if(BUILD_SHARED_LIBS)
  file(CONFIGURE OUTPUT triggers CONTENT "activate-noawait ldconfig\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${PROJECT_BINARY_DIR}/triggers")
else()
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libfmt-dev")
endif()

include(CPack)
