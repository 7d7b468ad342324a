hotrow_layer(monitor
  SOURCES metrics_endpoint.cpp metrics_text.cpp status_probe.cpp
  USES server
  PRIVATE PkgConfig::httplib PkgConfig::prometheus)
