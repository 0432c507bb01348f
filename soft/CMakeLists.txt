include(exports.cmake)

# The launcher checks its flags with the parser that the device uses.
add_library(verbena_soft_settings STATIC settings/settings.cpp)
target_include_directories(verbena_soft_settings PUBLIC .)
target_link_libraries(verbena_soft_settings PRIVATE fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS abi/*.cpp device/*.cpp fabric/*.cpp memory/*.cpp queue/*.cpp shared/*.cpp)
add_library(verbena_soft_verbs SHARED ${sources})
target_include_directories(verbena_soft_verbs PRIVATE include ${VERBS_INCLUDE_DIRS})
target_compile_definitions(verbena_soft_verbs PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
target_compile_options(verbena_soft_verbs PRIVATE -fno-semantic-interposition)
target_link_libraries(verbena_soft_verbs PRIVATE verbena_soft_settings fmt::fmt Threads::Threads)
verbena_stand_in(verbena_soft_verbs
  NAME ibverbs HEADERS infiniband/verbs.h ERROR_STATUS EOPNOTSUPP EXTRA_SYMBOLS verbena_soft_control)

add_subdirectory(cm)

install(FILES include/verbena_soft.h TYPE INCLUDE)
