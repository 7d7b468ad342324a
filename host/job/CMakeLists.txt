hotrow_layer(job
  SOURCES cluster_spec.cpp launchers.cpp membership.cpp process_group.cpp roster.cpp
  USES client
  PRIVATE nlohmann_json::nlohmann_json)
