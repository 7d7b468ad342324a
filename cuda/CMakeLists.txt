# nvcc's time goes on kernels, not on headers.
set(CMAKE_UNITY_BUILD OFF)

hotrow_layer(cuda
  SOURCES allocator.cpp block_heap.cpp compaction.cu convert.cu device_batch.cu general_update.cu
          gpu_device.cpp gpu_router.cu gpu_store.cu index.cu kernel_loading.cpp payloads.cu pieces.cu
          records.cu replays.cu row_kernels.cu runtime.cpp scratch.cpp sort.cu table_memory.cu
          table_states.cpp tier.cu update.cu upload.cu usage.cu
  USES core
  PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
# This is how kernel_loading.cpp learns of every kernel.
target_link_options(hotrow_cuda INTERFACE LINKER:--wrap=__cudaRegisterFunction)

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

# No kernel of ours may spill or use local memory. CUB's sort does with some toolkits.
get_target_property(checked hotrow_cuda SOURCES)
list(FILTER checked INCLUDE REGEX "\\.cu$")
list(REMOVE_ITEM checked sort.cu)
set_source_files_properties(${checked} cublas_ops.cu PROPERTIES COMPILE_OPTIONS
                            -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
