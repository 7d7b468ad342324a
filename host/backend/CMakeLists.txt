hotrow_layer(backend SOURCES batch.cpp changes.cpp USES rows)
