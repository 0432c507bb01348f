# A provider that a program links, such as libefa, wants the private symbols of its own release. These have no
# version, and so stand in for any. Nothing but a provider's own device would ever call them.
set(names ${verbena_soft_verbs_private} ${verbena_later_private})
list(REMOVE_DUPLICATES names)
list(TRANSFORM names REPLACE ".+" "extern \"C\" [[gnu::visibility(\"default\")]] void \\0() {}")
list(JOIN names "\n" source)
file(CONFIGURE OUTPUT providers_unsupported.cpp CONTENT "${source}\n" @ONLY)

add_library(verbena_soft_preload SHARED locks.cpp paths.cpp sanitizers.cpp
            "${CMAKE_CURRENT_BINARY_DIR}/providers_unsupported.cpp")
set_target_properties(verbena_soft_preload PROPERTIES UNITY_BUILD OFF CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
target_include_directories(verbena_soft_preload PRIVATE .. ${VERBS_INCLUDE_DIRS})
target_link_libraries(verbena_soft_preload PRIVATE verbena_soft_verbs ${CMAKE_DL_LIBS})
verbena_device_library(verbena_soft_preload verbena-preload)
