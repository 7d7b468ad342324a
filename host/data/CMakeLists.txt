hotrow_layer(data
  SOURCES batch_stream.cpp dataset.cpp inputs.cpp planted_clicks.cpp schema.cpp shuffle.cpp
          values.cpp text/byte_stream.cpp text/cell_splitter.cpp text/column_evidence.cpp
          text/column_match.cpp text/decoders.cpp text/file_head.cpp text/header.cpp
          text/infer_label.cpp text/infer_schema.cpp text/line_reader.cpp text/sparse_parser.cpp
          text/table_parser.cpp text/totals.cpp
  USES base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::xxHash LibArchive::LibArchive
          ZLIB::ZLIB)
