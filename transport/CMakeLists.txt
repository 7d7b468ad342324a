hotrow_layer(transport
  SOURCES address.cpp channel.cpp connection.cpp handshake.cpp host_ring.cpp listener.cpp
          network.cpp request.cpp ucx_setup.cpp worker.cpp
  USES core
  PRIVATE PkgConfig::UCX OpenSSL::Crypto ${CMAKE_DL_LIBS})
