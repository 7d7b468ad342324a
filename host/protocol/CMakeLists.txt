hotrow_layer(protocol SOURCES payload_layout.cpp USES core)
