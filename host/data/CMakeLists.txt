hotrow_layer(data
  SOURCES batch_stream.cpp byte_stream.cpp cell_splitter.cpp column_evidence.cpp column_match.cpp
          dataset.cpp decoders.cpp file_head.cpp header.cpp infer_label.cpp infer_schema.cpp
          inputs.cpp line_reader.cpp planted_clicks.cpp schema.cpp shuffle.cpp sparse_parser.cpp
          table_parser.cpp totals.cpp values.cpp
  USES core
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::xxHash PkgConfig::zstd
          ZLIB::ZLIB)
