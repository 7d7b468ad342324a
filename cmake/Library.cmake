# libhotrow, which is what programs link: the public headers, and none of the private ones.

include(GNUInstallDirs)

# These layers define the public API, so they go in whole.
set(public_layers hotrow_base hotrow_client hotrow_cluster hotrow_keys hotrow_rows hotrow_server
                  hotrow_tasks)
list(TRANSFORM public_layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(hotrow SHARED ${objects})
add_library(hotrow::hotrow ALIAS hotrow)
target_include_directories(hotrow INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(hotrow INTERFACE cxx_std_20)
target_link_libraries(hotrow PRIVATE ${public_layers})
target_link_options(hotrow PRIVATE LINKER:--exclude-libs,ALL)
if(NOT HOTROW_SANITIZERS)  # whose runtime is in the program
  target_link_options(hotrow PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(hotrow PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_custom_target(hotrow_product DEPENDS hotrow hotrow_program)

# Installs the program under `prefix`, with the modules that it looks for in ../lib/hotrow.
function(hotrow_install_program prefix)
  install(TARGETS hotrow_program RUNTIME DESTINATION ${prefix}bin ${ARGN})
  if(HOTROW_WITH_CUDA)
    install(TARGETS hotrow_cuda_dense LIBRARY DESTINATION ${prefix}lib/hotrow ${ARGN})
  endif()
  if(HOTROW_WITH_ARROW)
    install(TARGETS hotrow_arrow LIBRARY DESTINATION ${prefix}lib/hotrow ${ARGN})
  endif()
endfunction()
