hotrow_layer(bench SOURCES bandwidth.cpp measurement.cpp step_driver.cpp workload.cpp USES client)
