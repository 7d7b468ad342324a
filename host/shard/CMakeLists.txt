hotrow_layer(shard
  SOURCES shard.cpp checkpoints/checkpoint_files.cpp checkpoints/checkpoint_requests.cpp
          checkpoints/last_save.cpp checkpoints/save_coordinator.cpp checkpoints/save_guard.cpp
          checkpoints/shard_restore.cpp checkpoints/shard_save.cpp checkpoints/shard_update.cpp
          homes/departure.cpp
          homes/home_directory.cpp homes/whole_tables.cpp tables/batch_slices.cpp
          tables/eviction_plan.cpp tables/table_requests.cpp tables/table_scans.cpp
          tables/room_maker.cpp tables/row_policy_enforcer.cpp tables/scratch_charge.cpp
          tables/shrink_plan.cpp tables/spare_memory.cpp
          tables/table_alterations.cpp tables/table_catalog.cpp
          variables/saved_variables.cpp variables/stored_part.cpp
          variables/variable_directory.cpp variables/variable_store.cpp
  USES backend checkpoint protocol
  PRIVATE OpenSSL::Crypto)
