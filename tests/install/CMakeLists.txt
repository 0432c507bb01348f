# A user's project, built against an installed tree.
cmake_minimum_required(VERSION 3.22)
project(outside CXX)
find_package(verbena REQUIRED)

add_executable(first first.cpp)
target_link_libraries(first verbena::verbena)
add_executable(ported ported.cpp)
target_link_libraries(ported verbena::rdmapp)
