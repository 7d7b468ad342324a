hotrow_layer(cluster
  SOURCES child_process.cpp cluster_spec.cpp process_group.cpp signal_watch.cpp
  USES transport
  PRIVATE nlohmann_json::nlohmann_json)
