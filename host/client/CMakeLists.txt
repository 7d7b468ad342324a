hotrow_layer(client
  SOURCES checkpointer.cpp client.cpp declare_variable.cpp embedded_shard.cpp environment.cpp
          join_shards.cpp remote_shards.cpp session.cpp shard_link.cpp staged_batch.cpp table.cpp
          variable.cpp variable_parcels.cpp
  USES server
  PRIVATE PkgConfig::xxHash)

# What programs link: the public headers, and none of the private ones.
add_library(hotrow INTERFACE)
add_library(hotrow::hotrow ALIAS hotrow)
target_include_directories(hotrow INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(hotrow INTERFACE cxx_std_20)
target_link_libraries(hotrow INTERFACE $<LINK_ONLY:hotrow_client> $<LINK_ONLY:hotrow_cluster>)
