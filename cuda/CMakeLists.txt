# nvcc's time goes on kernels, not on headers.
set(CMAKE_UNITY_BUILD OFF)

hotrow_layer(cuda
  SOURCES convert.cu device_batch.cu general_update.cu gpu_device.cpp gpu_router.cu gpu_store.cu
          index.cu payloads.cu pieces.cu records.cu replays.cu row_kernels.cu runtime.cpp
          table_memory.cu table_states.cpp tier.cu update.cu upload.cu usage.cu
  USES core
  PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})

add_library(hotrow_cuda_dense MODULE cublas_ops.cu dense_module.cpp)
target_link_libraries(hotrow_cuda_dense PRIVATE hotrow_cuda CUDA::cudart CUDA::cublas fmt::fmt)
set_target_properties(hotrow_cuda_dense PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/hotrow)
if(HOTROW_WITH_NCCL)
  target_sources(hotrow_cuda_dense PRIVATE nccl_collective.cpp)
  target_compile_definitions(hotrow_cuda_dense PRIVATE HOTROW_WITH_NCCL)
  target_include_directories(hotrow_cuda_dense SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(hotrow_cuda_dense PRIVATE ${NCCL_LIBRARY})
endif()
