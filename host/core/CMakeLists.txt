hotrow_layer(core
  SOURCES array.cpp batch.cpp buffer.cpp buffer_pool.cpp deadline.cpp environment.cpp errors.cpp
          histogram.cpp initializer.cpp interruption.cpp log.cpp optimizer_spec.cpp partitioners.cpp
          payload_layout.cpp peak_use.cpp records.cpp table_spec.cpp text.cpp variable_spec.cpp
  PRIVATE spdlog::spdlog PkgConfig::xxHash Threads::Threads)
