hotrow_layer(core
  SOURCES batch.cpp buffer.cpp buffer_pool.cpp deadline.cpp errors.cpp log.cpp
          payload_layout.cpp table_spec.cpp
  PRIVATE spdlog::spdlog PkgConfig::xxHash Threads::Threads)
