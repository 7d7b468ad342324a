find_package(absl REQUIRED)
find_package(benchmark REQUIRED)

add_executable(hotrow_benchmarks step_benchmark.cpp table_benchmark.cpp transport_benchmark.cpp)
target_link_libraries(hotrow_benchmarks PRIVATE hotrow_bench hotrow_train benchmark::benchmark_main)

# A peer, so it gets this machine's whole instruction set and may fuse its arithmetic.
add_executable(plain_loops plain_loops.cpp)
target_link_libraries(plain_loops PRIVATE hotrow_bench absl::flat_hash_map)
target_compile_options(plain_loops PRIVATE -march=native -ffp-contract=fast)

add_executable(gpu_steps gpu_steps.cpp)
target_link_libraries(gpu_steps PRIVATE hotrow_bench ${CMAKE_DL_LIBS})

add_executable(checkpoint_speed checkpoint_speed.cpp)
target_link_libraries(checkpoint_speed PRIVATE hotrow_client hotrow_cpu fmt::fmt)

add_executable(churn churn.cpp)
target_link_libraries(churn PRIVATE hotrow_bench fmt::fmt)

add_executable(following following.cpp)
target_link_libraries(following PRIVATE hotrow_train fmt::fmt)

add_executable(growth growth.cpp)
target_link_libraries(growth PRIVATE hotrow_client fmt::fmt)

add_executable(layer_step layer_step.cpp)
target_link_libraries(layer_step PRIVATE hotrow_client fmt::fmt)

add_executable(bag_traffic bag_traffic.cpp)
target_link_libraries(bag_traffic PRIVATE hotrow_bench fmt::fmt)

add_custom_target(benchmarks DEPENDS bag_traffic checkpoint_speed churn following growth
                  hotrow_benchmarks hotrow_program layer_step plain_loops gpu_steps)

add_executable(read_speed read_speed.cpp)
target_link_libraries(read_speed PRIVATE hotrow_data fmt::fmt)
