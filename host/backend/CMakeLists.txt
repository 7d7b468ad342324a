hotrow_layer(backend SOURCES batch.cpp USES rows)
