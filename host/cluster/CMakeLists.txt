hotrow_layer(cluster SOURCES child_process.cpp process_group.cpp signal_watch.cpp USES transport)
