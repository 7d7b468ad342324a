if(HOTROW_SANITIZERS)
  # The tests' time goes on this layer. Optimising the others would take longer than it saves.
  add_compile_options(-O1)
else()
  # How much GCC inlines depends on the size of the file.
  set(CMAKE_UNITY_BUILD OFF)
endif()

hotrow_layer(cpu
  SOURCES address_space.cpp cpu_device.cpp cpu_router.cpp cpu_store.cpp finder.cpp gather.cpp
          key_groups.cpp page_pool.cpp pages.cpp partition.cpp record_copies.cpp reduce.cpp
          resolution.cpp simd.cpp thread_pool.cpp
  USES core)

# Apart, so that only the trainer links OpenBLAS.
hotrow_layer(cpu_dense SOURCES cpu_dense_ops.cpp USES cpu PRIVATE PkgConfig::OpenBLAS)
