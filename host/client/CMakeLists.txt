hotrow_layer(client
  SOURCES alter_table.cpp attachments.cpp begin_attempt.cpp call.cpp checkpointer.cpp client.cpp
          embedded_shard.cpp environment.cpp job_control.cpp join_shards.cpp key_samples.cpp
          remote_shards.cpp session.cpp shard_link.cpp table.cpp top_k.cpp homes/pooled_lists.cpp
          homes/spread_table.cpp homes/table_homes.cpp routing/request_packer.cpp
          routing/routed_lookup.cpp routing/staged_batch.cpp variables/declare_variable.cpp
          variables/variable.cpp variables/variable_payloads.cpp
  USES server
  PRIVATE PkgConfig::xxHash)
