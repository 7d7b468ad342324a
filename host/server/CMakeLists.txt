hotrow_layer(server
  SOURCES job.cpp request_handler.cpp server.cpp shard.cpp shard_service.cpp table_requests.cpp
  USES device protocol transport
  PRIVATE PkgConfig::xxHash)
