hotrow_layer(transport
  SOURCES address.cpp channel.cpp connection.cpp handshake.cpp host_ring.cpp link.cpp listener.cpp
          network.cpp peer_user.cpp request.cpp socket.cpp socket_channel.cpp worker.cpp
          ucx/context.cpp ucx/lanes.cpp ucx/rdma_cards.cpp ucx/ucx_channel.cpp ucx/ucx_worker.cpp
  USES core
  PRIVATE PkgConfig::UCX OpenSSL::Crypto ${CMAKE_DL_LIBS})
