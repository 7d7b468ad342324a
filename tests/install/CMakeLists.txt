# A user's project, which scripts/try-installs builds against each installed copy.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

find_package(hotrow 0.1 REQUIRED)
add_executable(user variables_and_tables.cpp)
target_link_libraries(user PRIVATE hotrow::hotrow)
