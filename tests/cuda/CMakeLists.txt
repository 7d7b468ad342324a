target_sources(hotrow_tests PRIVATE gpu_client_test.cpp graph_test.cpp)
target_link_libraries(hotrow_tests PRIVATE CUDA::cudart)
