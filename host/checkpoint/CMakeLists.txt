hotrow_layer(checkpoint
  SOURCES checkpoint.cpp commit.cpp files.cpp manifest.cpp manifest_json.cpp part_reader.cpp
          part_writer.cpp series.cpp series_lock.cpp shares.cpp task_queue.cpp
          variable_reader.cpp verifier.cpp weight_reader.cpp
          exchange/elasticdl.cpp exchange/export.cpp
          exchange/foreign_tensor.cpp exchange/import.cpp exchange/import_sources.cpp
          exchange/npy.cpp exchange/row_sorter.cpp exchange/safetensors.cpp
  USES rows
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxHash Threads::Threads)
target_include_directories(hotrow_checkpoint SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
