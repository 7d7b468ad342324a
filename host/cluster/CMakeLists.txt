hotrow_layer(cluster
  SOURCES child_process.cpp cluster_spec.cpp coordinator.cpp dispatcher.cpp heartbeat.cpp
          launchers.cpp membership.cpp process_group.cpp roll_call.cpp roster.cpp signal_watch.cpp
          task_worker.cpp worker_state.cpp
  USES protocol transport
  PRIVATE nlohmann_json::nlohmann_json)
