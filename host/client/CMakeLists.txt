hotrow_layer(client
  SOURCES attachments.cpp begin_attempt.cpp call.cpp checkpointer.cpp client.cpp
          declare_variable.cpp embedded_shard.cpp environment.cpp job_control.cpp join_shards.cpp
          remote_shards.cpp session.cpp shard_link.cpp staged_batch.cpp table.cpp variable.cpp
          variable_payloads.cpp
  USES server
  PRIVATE PkgConfig::xxHash)
