# This part is also in the C++ library, which does not link the HTTP server.
hotrow_layer(cluster
  SOURCES cluster_spec.cpp layout.cpp local_servers.cpp own_host.cpp
  USES client
  PRIVATE nlohmann_json::nlohmann_json)

hotrow_layer(job
  SOURCES group_worker.cpp launchers.cpp local_processes.cpp membership.cpp node.cpp process.cpp
          roster.cpp
  USES cluster monitor)
