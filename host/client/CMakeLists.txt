hotrow_layer(client
  SOURCES alter_table.cpp attachments.cpp begin_attempt.cpp call.cpp checkpointer.cpp client.cpp
          declare_variable.cpp embedded_shard.cpp environment.cpp job_control.cpp join_shards.cpp
          key_samples.cpp pooled_lists.cpp remote_shards.cpp request_packer.cpp routed_lookup.cpp session.cpp
          shard_link.cpp spread_table.cpp staged_batch.cpp table.cpp table_homes.cpp top_k.cpp
          variable.cpp variable_payloads.cpp
  USES server
  PRIVATE PkgConfig::xxHash)
