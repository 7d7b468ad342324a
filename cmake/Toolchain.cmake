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
set(cuda_flags -fmad=false -lineinfo --expt-relaxed-constexpr -Xfatbin=-compress-all
               -Xcompiler=-ffp-contract=off,-Wall,-Wextra)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # It finds that libstdc++ 12 uses what it deprecates, and vectorises no sanitized loop.
  list(APPEND cxx_flags -Wno-deprecated-declarations -Wno-pass-failed)
  list(APPEND cxx_flags -Wthread-safety)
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
  # nvcc 12.0 is the first with C++20, but it drops members from designated initialisers, which makes
  # a store that trains wrongly. scripts/check-oldest-cuda reads this version, and checks it.
  set(oldest_nvcc 12.1)
  string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" nvcc_release "${nvcc_banner}")
  set(nvcc_version ${CMAKE_MATCH_1})
  set(too_old "nvcc is version ${nvcc_version}, and hotrow needs ${oldest_nvcc} or later")
  if(nvcc_release AND nvcc_version VERSION_GREATER_EQUAL oldest_nvcc)
    set(HOTROW_WITH_CUDA ON)
  elseif(nvcc_release AND HOTROW_CUDA STREQUAL "AUTO")
    message(WARNING "${too_old}: building the CPU back end only")
  elseif(nvcc_release)
    message(FATAL_ERROR "HOTROW_CUDA is on, but ${too_old}")
  elseif(HOTROW_CUDA STREQUAL "AUTO")
    message(STATUS "No CUDA toolkit: building the CPU back end only")
  else()
    message(FATAL_ERROR "HOTROW_CUDA is on, but there is no nvcc")
  endif()
endif()

if(HOTROW_WITH_CUDA)
  if(NOT DEFINED ENV{CUDAARCHS})
    # The first two come with PTX, which the driver compiles for any other newer GPU.
    set(architectures 80 90)
    if(nvcc_version VERSION_GREATER_EQUAL 12.8)
      list(APPEND architectures 100-real 120-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPU architectures")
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
