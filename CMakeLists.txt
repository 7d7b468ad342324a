cmake_minimum_required(VERSION 3.22)
project(hotrow VERSION 0.1.0 LANGUAGES CXX)

set(HOTROW_CUDA AUTO CACHE STRING "Build the GPU back end: ON, OFF, or AUTO if there is a toolkit")
set(HOTROW_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=")
option(HOTROW_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(HOTROW_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# From the bottom up. Each layer links only what docs/architecture.md allows it.
add_subdirectory(host/core)
add_subdirectory(host/cpu)
if(HOTROW_WITH_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(host/device)
add_subdirectory(transport)
add_subdirectory(host/protocol)
add_subdirectory(host/server)
add_subdirectory(host/client)

if(HOTROW_TESTS)
  enable_testing()
endif()
