include(exports.cmake)

# What the launcher and librdmacm share with the device.
add_library(verbena_soft_settings STATIC fabric/names.cpp os/failure.cpp settings/nics.cpp settings/settings.cpp)
target_include_directories(verbena_soft_settings PUBLIC .)
target_link_libraries(verbena_soft_settings PRIVATE fmt::fmt-header-only)

add_subdirectory(check)

file(GLOB sources CONFIGURE_DEPENDS abi/*.cpp device/*.cpp engine/*.cpp fabric/*.cpp memory/*.cpp shm/*.cpp)
list(FILTER sources EXCLUDE REGEX "fabric/names\\.cpp$")
add_library(verbena_soft_verbs SHARED ${sources} settings/fault_injector.cpp)
target_include_directories(verbena_soft_verbs PRIVATE include ${VERBS_INCLUDE_DIRS})
target_compile_definitions(verbena_soft_verbs PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
target_compile_options(verbena_soft_verbs PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize)
# ThreadSanitizer does not model the fence between a read's copy and its second check, which orders only loads.
target_compile_options(verbena_soft_verbs PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
target_link_libraries(verbena_soft_verbs PRIVATE verbena_soft_check verbena_soft_settings fmt::fmt-header-only Threads::Threads)
set(own_symbols verbena_soft_control verbena_soft_explain verbena_soft_is_stale verbena_soft_locate
    verbena_soft_report_cm_events verbena_soft_unlock_pages)

find_library(verbena_soft_mlx5_original mlx5)
if(verbena_soft_mlx5_original AND EXISTS "${VERBS_INCLUDEDIR}/infiniband/mlx5dv.h")
  target_sources(verbena_soft_verbs PRIVATE mlx5/calls.cpp mlx5/umr_builder.cpp)
  list(APPEND own_symbols verbena_soft_mlx5)
  add_library(verbena_soft_mlx5 SHARED mlx5/exports.cpp)
  target_include_directories(verbena_soft_mlx5 PRIVATE . ${VERBS_INCLUDE_DIRS})
  target_link_libraries(verbena_soft_mlx5 PRIVATE verbena_soft_verbs verbena_soft_trace)
  verbena_stand_in(verbena_soft_mlx5 NAME mlx5 HEADERS infiniband/mlx5dv.h ERROR_STATUS EOPNOTSUPP)
endif()

verbena_stand_in(verbena_soft_verbs
  NAME ibverbs HEADERS infiniband/verbs.h ERROR_STATUS EOPNOTSUPP EXTRA_SYMBOLS ${own_symbols}
  EXTRA_VERSIONS ${verbena_private_versions})

add_subdirectory(cm)
add_subdirectory(preload)
# Whatever needs the device builds librdmacm, and so all of it.
foreach(part mlx5 preload symbols)
  if(TARGET verbena_soft_${part})
    add_dependencies(verbena_soft_cm verbena_soft_${part})
  endif()
endforeach()

install(FILES include/verbena_soft.h TYPE INCLUDE)
