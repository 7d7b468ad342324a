hotrow_layer(server
  SOURCES attempt.cpp barriers.cpp followed.cpp follower.cpp hot_keys.cpp job_members.cpp
          request_handler.cpp request_meter.cpp server.cpp shard_service.cpp update_rules.cpp
  USES device shard transport)

# This is a target of its own, so that the C++ library does not link the HTTP server.
hotrow_layer(monitor
  SOURCES monitor/metrics_endpoint.cpp monitor/metrics_text.cpp monitor/status_probe.cpp
  USES http server
  PRIVATE PkgConfig::prometheus)
