hotrow_layer(server
  SOURCES attempt.cpp batch_slices.cpp checkpoint_files.cpp checkpoint_requests.cpp half_loaded.cpp
          job.cpp last_save.cpp request_handler.cpp request_meter.cpp row_keeper.cpp save_guard.cpp
          save_lead.cpp saved_variables.cpp server.cpp shard.cpp shard_requests.cpp
          shard_restore.cpp shard_save.cpp shard_service.cpp shrink_plan.cpp spare_memory.cpp
          stored_part.cpp variable_directory.cpp variable_requests.cpp
  USES checkpoint device protocol transport
  PRIVATE OpenSSL::Crypto)
