# These need no setting of the soft device, so they also run on the kernel's.
verbena_suite(rdmapp FOLDERS . LIBRARIES verbena::rdmapp)
verbena_test(rdmapp COMMAND $<TARGET_FILE:rdmapp_tests>)
verbena_test(rdmapp_chaos DEVICE --chaos 1 COMMAND $<TARGET_FILE:rdmapp_tests>)
# Each header compiles alone.
add_library(rdmapp_headers OBJECT)
set_target_properties(rdmapp_headers PROPERTIES UNITY_BUILD OFF)
target_link_libraries(rdmapp_headers PRIVATE verbena::rdmapp)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/include"
     "${PROJECT_SOURCE_DIR}/include/rdmapp/*.h")
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT "${header}.cpp" CONTENT "#include <${header}>\n")
  target_sources(rdmapp_headers PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp")
endforeach()
