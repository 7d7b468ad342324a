if(HOTROW_SANITIZERS)
  # The tests' time goes on this layer. Optimising the others would take longer than it saves.
  add_compile_options(-O1)
else()
  # How much GCC inlines depends on the size of the file.
  set(CMAKE_UNITY_BUILD OFF)
endif()

hotrow_layer(cpu
  SOURCES cpu_device.cpp cpu_router.cpp runtime/address_space.cpp runtime/page_pool.cpp
          runtime/pages.cpp runtime/simd.cpp runtime/thread_pool.cpp table/cpu_store.cpp
          table/finder.cpp table/gather.cpp table/key_groups.cpp table/partition.cpp
          table/partitioned_table.cpp table/ranking.cpp table/record_copies.cpp table/reduce.cpp
          table/resolved_keys.cpp
  USES backend)

# Apart, so that only the trainer links OpenBLAS.
hotrow_layer(cpu_dense SOURCES dense/cpu_dense_ops.cpp dense/pair_dots.cpp dense/tiling.cpp
  USES cpu PRIVATE PkgConfig::OpenBLAS)
