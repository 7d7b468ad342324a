hotrow_layer(device SOURCES open_device.cpp USES backend PRIVATE hotrow_cpu)
hotrow_layer(dense SOURCES dense_backend.cpp USES device PRIVATE hotrow_cpu_dense ${CMAKE_DL_LIBS})

if(HOTROW_WITH_CUDA)
  target_link_libraries(hotrow_device PRIVATE hotrow_cuda)
  target_compile_definitions(hotrow_device PRIVATE HOTROW_WITH_CUDA)
  add_dependencies(hotrow_dense hotrow_cuda_dense)
endif()
