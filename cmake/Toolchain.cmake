# Compilers and their flags.

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The CUDA toolkit, and a UCX of your own, are seldom where the loader looks.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_program(HOTROW_CCACHE ccache)
if(HOTROW_CCACHE)
  # With a base folder, a copy of the sources that pip has made elsewhere finds the same entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${HOTROW_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Fusing a multiply with an add changes the last bit, and CPU and GPU must agree on it. The next
# three flags change no value, and let more loops vectorise.
set(cxx_flags -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
              -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor)
set(cuda_flags -fmad=false -lineinfo --expt-relaxed-constexpr
               -Xptxas=--warn-on-spills,--warn-on-local-memory-usage -Xfatbin=-compress-all
               -Xcompiler=-ffp-contract=off,-Wall,-Wextra)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # It finds that libstdc++ 12 uses what it deprecates, and vectorises no sanitized loop.
  list(APPEND cxx_flags -Wno-deprecated-declarations -Wno-pass-failed)
endif()
if(HOTROW_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
if(HOTROW_SANITIZERS)
  list(APPEND cxx_flags -fsanitize=${HOTROW_SANITIZERS} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  # These two are slow to compile, and a crash or AddressSanitizer shows nearly all that they would.
  list(APPEND cxx_flags -fno-sanitize=null,vptr)
  add_link_options(-fsanitize=${HOTROW_SANITIZERS})
endif()

set(HOTROW_WITH_CUDA OFF)
if(HOTROW_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin PATHS /usr/local/cuda)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  endif()
  # C++20 arrived in CUDA 12.
  if(nvcc_banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(HOTROW_WITH_CUDA ON)
  elseif(HOTROW_CUDA STREQUAL "AUTO")
    message(STATUS "No CUDA toolkit of version 12 or later: building the CPU back end only")
  else()
    message(FATAL_ERROR "HOTROW_CUDA is on, but there is no nvcc of version 12 or later")
  endif()
endif()

if(HOTROW_WITH_CUDA)
  if(NOT DEFINED ENV{CUDAARCHS})
    # With PTX for each, so that newer GPUs run it too.
    set(CMAKE_CUDA_ARCHITECTURES "80;90" CACHE STRING "GPU architectures")
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    # These versions know no flag for CUDA C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
