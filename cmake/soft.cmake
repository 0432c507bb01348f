# verbena::soft puts a program on the soft device without the launcher.
add_library(verbena_soft INTERFACE)
add_library(verbena::soft ALIAS verbena_soft)
set_target_properties(verbena_soft PROPERTIES EXPORT_NAME soft)
target_include_directories(verbena_soft INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/soft/include>")
target_link_libraries(verbena_soft INTERFACE PkgConfig::verbena_ibverbs)

set(stand_ins verbena_soft_verbs verbena_soft_cm)
if(TARGET verbena_soft_mlx5)
  list(APPEND stand_ins verbena_soft_mlx5)
endif()
add_dependencies(verbena_soft ${stand_ins})
set_target_properties(${stand_ins} PROPERTIES INSTALL_RPATH "$ORIGIN")

# A run path serves only a program's direct needs. So the program names every stand-in, even one that only
# its libraries call, which would otherwise get the system's. They are options, because as libraries CMake
# would warn that they hide the system's.
set(folder "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>$<INSTALL_INTERFACE:$<INSTALL_PREFIX>>/${VERBENA_SOFT_DIR}")
set(files "")
foreach(stand_in IN LISTS stand_ins)
  get_target_property(name ${stand_in} OUTPUT_NAME)
  string(APPEND files "${folder}/lib${name}.so.1,")
endforeach()
target_link_options(verbena_soft INTERFACE "LINKER:-rpath,${folder},--push-state,--no-as-needed,${files}--pop-state")
