if(CMAKE_VERSION VERSION_LESS 3.26)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  # These versions lack the stable ABI's target, which on Linux has only the same headers.
  add_library(Python::SABIModule ALIAS Python::Module)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Built with Python 3.12 or later, it also loads on every later version.
nanobind_add_module(hotrow_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN hotrow
  native/checkpoints.cpp native/client.cpp native/coordinator.cpp native/features.cpp
  native/module.cpp native/options.cpp native/servers.cpp native/steps.cpp native/tables.cpp native/tensor.cpp
  native/variables.cpp native/waiting.cpp)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
target_link_libraries(hotrow_python PRIVATE hotrow_cluster hotrow_keys hotrow_monitor hotrow_tasks
                                            fmt::fmt)
target_compile_definitions(hotrow_python PRIVATE HOTROW_VERSION="${PROJECT_VERSION}")
# Nothing of ours may meet PyTorch's symbols.
target_link_options(hotrow_python PRIVATE LINKER:--exclude-libs,ALL)

# The package as it would be installed, but of links to its sources: put this on PYTHONPATH.
set(staged ${PROJECT_BINARY_DIR}/package)
set_target_properties(hotrow_python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${staged}/hotrow)
file(GLOB sources CONFIGURE_DEPENDS hotrow/[a-z]* hotrow/_*.py)
file(MAKE_DIRECTORY ${staged}/hotrow)
foreach(source ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${staged}/hotrow/${name} SYMBOLIC)
endforeach()
set(cuda_version None)
if(HOTROW_WITH_CUDA)
  set(cuda_version "(${CUDAToolkit_VERSION_MAJOR}, ${CUDAToolkit_VERSION_MINOR})")
endif()
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
                OUTPUT_VARIABLE libstdcxx OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${libstdcxx} libstdcxx)
string(REGEX MATCH "[0-9][0-9.]*$" libstdcxx_version ${libstdcxx})
string(REPLACE . ", " libstdcxx_version ${libstdcxx_version})
configure_file(_build.py.in ${staged}/hotrow/_build.py @ONLY)
# As in the package itself, ssl comes first. Under conda the module would otherwise load one half of
# OpenSSL from there, and the other from the system.
set(stub ${staged}/hotrow/_native.pyi)
add_custom_command(OUTPUT ${stub} DEPENDS hotrow_python VERBATIM
                   COMMAND ${Python_EXECUTABLE} -c "import ssl, nanobind.stubgen as s$<SEMICOLON> s.main()"
                           -q -i ${staged}/hotrow -m _native -o ${stub})
add_custom_target(hotrow_python_stub ALL DEPENDS ${stub})
add_dependencies(hotrow_python_stub hotrow_program)

if(SKBUILD)
  install(TARGETS hotrow_python LIBRARY DESTINATION hotrow)
  install(FILES ${staged}/hotrow/_build.py ${staged}/hotrow/_native.pyi DESTINATION hotrow)
  hotrow_install_program(hotrow/)
endif()
