add_library(busy_gpu OBJECT busy_gpu.cu)
target_link_libraries(busy_gpu PRIVATE hotrow_cuda)

target_sources(hotrow_tests PRIVATE allocator_test.cpp context_test.cpp gpu_client_test.cpp
               graph_test.cpp hosted_shard_test.cpp memory_test.cpp peer_link_test.cpp)
target_link_libraries(hotrow_tests PRIVATE busy_gpu CUDA::cudart)

# Under the simulator, these run again on a GPU that has no memory pools.
add_test(NAME CudaMemory.WithoutPools COMMAND hotrow_tests
         --gtest_filter=CudaMemory.*:CudaAllocator.*:CudaBusyGpu.*)
set_tests_properties(CudaMemory.WithoutPools PROPERTIES ENVIRONMENT GPUSIM_NO_MEMORY_POOLS=1
                     RUN_SERIAL ON FAIL_REGULAR_EXPRESSION "Running 0 tests"
                     SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")

# Under the simulator, this runs again on GPUs that cannot reach each other.
add_test(NAME CudaPeerLink.WithoutPeerAccess COMMAND hotrow_tests
         --gtest_filter=CudaPeerLink.StepsGiveTheSameBitsAsOnTheCpu)
set_tests_properties(CudaPeerLink.WithoutPeerAccess PROPERTIES ENVIRONMENT GPUSIM_NO_PEER_ACCESS=1
                     FAIL_REGULAR_EXPRESSION "Running 0 tests"
                     SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
