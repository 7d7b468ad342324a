hotrow_layer(checkpoint
  SOURCES checkpoint.cpp commit.cpp elasticdl.cpp export.cpp files.cpp foreign_tensor.cpp
          import.cpp import_sources.cpp manifest.cpp manifest_json.cpp npy.cpp part_reader.cpp
          part_writer.cpp row_history.cpp safetensors.cpp series.cpp series_lock.cpp shares.cpp
          task_queue.cpp variable_reader.cpp verifier.cpp
  USES core
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxHash Threads::Threads)
target_include_directories(hotrow_checkpoint SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
