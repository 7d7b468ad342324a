find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(hotrow_tests
  backend/table_store_test.cpp
  base/buffer_pool_test.cpp
  base/peak_use_test.cpp
  base/text_test.cpp
  bench/workload_test.cpp
  checkpoint/elasticdl_test.cpp
  checkpoint/format_test.cpp
  checkpoint/row_sorter_test.cpp
  cli/address_space_test.cpp
  cli/arguments_test.cpp
  cli/checkpoint_faults_test.cpp
  cli/cluster_test.cpp
  cli/criteo_test.cpp
  cli/data_test.cpp
  cli/failure_test.cpp
  cli/launch_test.cpp
  cli/output_test.cpp
  cli/resume_test.cpp
  cli/tools_test.cpp
  cli/train_test.cpp
  client/alteration_test.cpp
  client/attachment_test.cpp
  client/checkpoint_damage_test.cpp
  client/checkpoint_test.cpp
  client/client_test.cpp
  client/conformance_test.cpp
  client/data_folder_test.cpp
  client/deferred_optimizer_test.cpp
  client/fashion_mnist_test.cpp
  client/full_shard_test.cpp
  client/generation_test.cpp
  client/home_checkpoint_test.cpp
  client/home_departure_test.cpp
  client/home_test.cpp
  client/increment_test.cpp
  client/interruption_test.cpp
  client/limits_test.cpp
  client/narrow_rows_test.cpp
  client/optimizer_test.cpp
  client/other_jobs_test.cpp
  client/partial_restore_test.cpp
  client/policy_test.cpp
  client/pull_ahead_test.cpp
  client/reader_test.cpp
  client/recovery_test.cpp
  client/table_state_test.cpp
  client/top_k_test.cpp
  client/updates_test.cpp
  client/variable_test.cpp
  client/versions_test.cpp
  cpu/page_pool_test.cpp
  cpu/partition_test.cpp
  cpu/thread_pool_test.cpp
  data/bad_input_test.cpp
  data/byte_ranges_test.cpp
  data/inference_test.cpp
  data/lists_test.cpp
  data/pass_test.cpp
  data/saved_forms_test.cpp
  job/cluster_spec_test.cpp
  job/roster_test.cpp
  nn/dense_ops_test.cpp
  nn/gradient_test.cpp
  protocol/codec_test.cpp
  rows/arithmetic_test.cpp
  rows/precision_test.cpp
  server/follower_test.cpp
  server/request_handler_test.cpp
  server/status_test.cpp
  shard/last_save_test.cpp
  support/checked_client.cpp
  support/checkpoints.cpp
  support/program.cpp
  support/reference_table.cpp
  support/testing.cpp
  tasks/coordinator_test.cpp
  train/collective_test.cpp
  train/dense_group_test.cpp
  train/dense_optimizer_test.cpp
  train/metrics_test.cpp
  transport/connection_test.cpp
  transport/lanes_test.cpp
  transport/link_test.cpp
  transport/local_test.cpp
  transport/peer_user_test.cpp)
target_link_libraries(hotrow_tests PRIVATE hotrow_bench hotrow_cpu hotrow_monitor
                      hotrow_train fmt::fmt GTest::gmock GTest::gtest_main
                      nlohmann_json::nlohmann_json PkgConfig::httplib PkgConfig::xxHash
                      LibArchive::LibArchive)
target_include_directories(hotrow_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
add_library(file_faults MODULE support/file_faults.cpp)
add_executable(endless_pusher transport/endless_pusher.cpp)
target_link_libraries(endless_pusher PRIVATE hotrow_client)
target_compile_definitions(hotrow_tests PRIVATE HOTROW_FILE_FAULTS="$<TARGET_FILE:file_faults>"
                           HOTROW_ENDLESS_PUSHER="$<TARGET_FILE:endless_pusher>"
                           HOTROW_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_dependencies(hotrow_tests endless_pusher file_faults hotrow_program)
# Optimising the tests themselves would take longer than it saves.
target_compile_options(hotrow_tests PRIVATE -O0)
if(HOTROW_SANITIZERS MATCHES undefined)
  # So would this, which the code under test keeps.
  target_compile_options(hotrow_tests PRIVATE -fno-sanitize=undefined)
endif()
if(HOTROW_WITH_CUDA)
  add_subdirectory(cuda)
endif()

add_subdirectory(fuzz)
add_library(no_idle_timeout MODULE rdma/no_idle_timeout.cpp)
add_custom_target(rdma_test_programs DEPENDS hotrow_program no_idle_timeout)

# Every test that needs a GPU has "cuda" or "Cuda" in its name.
set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
gtest_discover_tests(hotrow_tests ${discovery} TEST_FILTER -CudaMemory.*)
# These measure a device's free memory, which other tests would change.
gtest_discover_tests(hotrow_tests ${discovery} TEST_FILTER CudaMemory.* PROPERTIES RUN_SERIAL ON)

foreach(isa baseline avx2)
  add_test(NAME Conformance.${isa} COMMAND hotrow_tests 
           --gtest_filter=*Conformance.*/cpu_embedded:OptimizerTest.*/cpu)
  set_tests_properties(Conformance.${isa} PROPERTIES ENVIRONMENT HOTROW_ISA=${isa}
                       FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()

# On one machine, the other tests reach their servers through shared memory.
add_test(NAME Conformance.tcp COMMAND hotrow_tests --gtest_filter=*Conformance.*/cpu_servers)
set_tests_properties(Conformance.tcp PROPERTIES ENVIRONMENT HOTROW_SHARED_MEMORY=off
                     FAIL_REGULAR_EXPRESSION "Running 0 tests")

# python_test(NAME FILE...) runs those files, less their "_test.py". scripts/test installs pytest.
function(python_test name)
  list(TRANSFORM ARGN REPLACE ".+" "tests/\\0_test.py")
  add_test(NAME Python.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/build/python/bin/pytest -q -rs ${ARGN})
  set_tests_properties(Python.${name} PROPERTIES
    SKIP_REGULAR_EXPRESSION "namespaces need root;other users need root;there is no MinIO;no GPU: "
    ENVIRONMENT "HOTROW_PROGRAM=$<TARGET_FILE:hotrow_program>;PYTHONPATH=${PROJECT_BINARY_DIR}/package")
endfunction()

python_test(exchange checkpoint/exchange)
python_test(layers scripts/layers)
python_test(listen inference/listen)
foreach(name buckets completion labels parquet pipes report signals splits warm_start)
  python_test(${name} cli/${name})
endforeach()
foreach(name faults launchers manifests networks)
  python_test(${name} job/${name})
endforeach()
if(HOTROW_PYTHON)
  add_subdirectory(python)
  python_test(export cli/export)
  python_test(resources server/resources)
  python_test(hosts job/torch_hosts)
  python_test(users transport/users)
endif()
