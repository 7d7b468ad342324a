hotrow_layer(transport
  SOURCES channel.cpp connection.cpp handshake.cpp heartbeat_client.cpp heartbeat_server.cpp
          link.cpp listener.cpp private_descriptor.cpp progress_thread.cpp request.cpp
          local/gpu_segments.cpp local/invitation.cpp local/local_channel.cpp
          local/shared_memory.cpp socket/address.cpp socket/network.cpp socket/peer_user.cpp
          socket/socket.cpp socket/socket_channel.cpp
          ucx/context.cpp ucx/lanes.cpp ucx/rdma_cards.cpp ucx/ucx_channel.cpp ucx/ucx_worker.cpp
  USES base
  PRIVATE PkgConfig::UCX OpenSSL::Crypto ${CMAKE_DL_LIBS})

# This is a target of its own, so that the C++ library does not link the HTTP server.
hotrow_layer(http
  SOURCES http/http_server.cpp
  USES transport
  PRIVATE OpenSSL::Crypto PkgConfig::httplib)
