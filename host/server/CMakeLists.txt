hotrow_layer(server
  SOURCES job.cpp request_handler.cpp server.cpp shard.cpp shard_service.cpp stored_part.cpp
          shard_requests.cpp variable_directory.cpp variable_requests.cpp
  USES device protocol transport
  PRIVATE OpenSSL::Crypto PkgConfig::xxHash)
