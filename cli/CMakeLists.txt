find_package(CLI11 REQUIRED)
pkg_check_modules(verbena_xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(nlohmann_json REQUIRED)

add_library(verbena_terminal STATIC terminal.cpp)
target_include_directories(verbena_terminal PUBLIC .)
target_link_libraries(verbena_terminal PRIVATE fmt::fmt)

add_library(verbena_doctor STATIC doctor/exchange.cpp doctor/features.cpp doctor/isolated.cpp doctor/memory_checks.cpp
  doctor/port_checks.cpp doctor/report.cpp doctor/thorough.cpp)
target_compile_definitions(verbena_doctor PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
# Optimising its coroutines and regular expressions would take far longer than they ever run.
target_compile_options(verbena_doctor PRIVATE -O0)
target_link_libraries(verbena_doctor
  PUBLIC verbena::verbena verbena_terminal fmt::fmt PRIVATE verbena_soft_settings nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_library(verbena_cp STATIC cp/files.cpp cp/hidden_name.cpp cp/transfer.cpp)
target_link_libraries(verbena_cp PUBLIC verbena::verbena verbena_terminal PRIVATE fmt::fmt PkgConfig::verbena_xxhash)

add_executable(verbena_cli bench.cpp cp/cp.cpp doctor/doctor.cpp info.cpp main.cpp run.cpp)
set_target_properties(verbena_cli PROPERTIES
  OUTPUT_NAME verbena RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}")
file(RELATIVE_PATH soft_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/verbena")
target_compile_definitions(verbena_cli PRIVATE
  VERBENA_VERSION="${PROJECT_VERSION}" VERBENA_SOFT_FROM_BIN="${soft_from_bin}"
  VERBENA_SOFT_IS_SANITIZED=${verbena_is_sanitized})
target_link_libraries(verbena_cli PRIVATE
  verbena_bench verbena_cp verbena_doctor verbena_terminal verbena_soft_settings CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(verbena_cli verbena_soft_verbs verbena_soft_cm)
