# nvcc's time goes on kernels, not on headers.
set(CMAKE_UNITY_BUILD OFF)

hotrow_layer(cuda
  SOURCES gpu_device.cpp route/gpu_router.cu route/cells.cu runtime/allocator.cpp
          runtime/background_frees.cpp runtime/block_heap.cpp runtime/graph.cpp runtime/kernel_loading.cpp
          runtime/row_kernels.cu runtime/runtime.cpp runtime/scratch.cpp runtime/sharing.cpp
          runtime/sort.cu runtime/upload.cu
          table/admission.cu table/compaction.cu table/device_batch.cu table/general_update.cu table/gpu_store.cu
          table/index.cu table/narrow_update.cu table/ranking.cu table/records.cu
          table/removal_log.cu table/replays.cu
          table/stored_tables.cu table/sum_plan.cu table/table_memory.cu
          table/table_states.cpp table/tier.cu table/update.cu table/usage.cu
  USES backend
  PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
# This is how kernel_loading.cpp learns of every kernel.
target_link_options(hotrow_cuda INTERFACE LINKER:--wrap=__cudaRegisterFunction)

add_library(hotrow_cuda_dense MODULE dense/cublas_ops.cu dense/cublas_products.cpp
                                     dense/dense_module.cpp)
target_link_libraries(hotrow_cuda_dense PRIVATE hotrow_cuda CUDA::cudart CUDA::cublas
                                                CUDA::cublasLt fmt::fmt)
set_target_properties(hotrow_cuda_dense PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/hotrow)
if(HOTROW_WITH_NCCL)
  target_sources(hotrow_cuda_dense PRIVATE dense/nccl_collective.cpp)
  target_compile_definitions(hotrow_cuda_dense PRIVATE HOTROW_WITH_NCCL)
  target_include_directories(hotrow_cuda_dense SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(hotrow_cuda_dense PRIVATE ${NCCL_LIBRARY})
endif()

# No kernel of ours may spill or use local memory. CUB's sort does with some toolkits.
get_target_property(checked hotrow_cuda SOURCES)
list(FILTER checked INCLUDE REGEX "\\.cu$")
list(REMOVE_ITEM checked runtime/sort.cu)
set_source_files_properties(${checked} dense/cublas_ops.cu PROPERTIES COMPILE_OPTIONS
                            -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
