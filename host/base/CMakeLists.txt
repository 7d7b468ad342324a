hotrow_layer(base
  SOURCES buffer.cpp buffer_pool.cpp child_process.cpp deadline.cpp environment.cpp errors.cpp
          histogram.cpp interruption.cpp log.cpp module.cpp peak_use.cpp signal_watch.cpp
          text.cpp
  PRIVATE spdlog::spdlog PkgConfig::utf8proc Threads::Threads ${CMAKE_DL_LIBS})
