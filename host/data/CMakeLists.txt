# The public library has this part, and none of the readers.
hotrow_layer(keys SOURCES keys.cpp values.cpp USES base PRIVATE PkgConfig::utf8proc PkgConfig::xxHash)

hotrow_layer(data
  SOURCES amount_scales.cpp byte_stream.cpp cells.cpp dataset.cpp file.cpp input_reader.cpp
          inputs.cpp inspection.cpp
          list_items.cpp planted_clicks.cpp sample_batch.cpp sample_source.cpp samples.cpp
          schema.cpp
          parquet/arrow_module.cpp parquet/parquet_table.cpp parquet/parquet_values.cpp
          text/block_parser.cpp text/cell_splitter.cpp text/decoders.cpp text/header.cpp
          text/line_reader.cpp text/read_head.cpp text/sparse_parser.cpp text/sparse_schema.cpp
          text/table_parser.cpp text/text_file.cpp text/text_splits.cpp text/totals.cpp
          columns/column_evidence.cpp columns/column_guess.cpp columns/column_match.cpp
          columns/file_head.cpp columns/infer_label.cpp columns/infer_schema.cpp
          columns/list_evidence.cpp
          order/format_one_order.cpp order/lane_pass.cpp order/lane_reader.cpp order/pass.cpp
          order/place.cpp order/row_pass.cpp order/split_order.cpp
  USES keys
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::xxHash LibArchive::LibArchive
          ZLIB::ZLIB)

if(HOTROW_WITH_ARROW)
  add_library(hotrow_arrow MODULE parquet/arrow/buckets.cpp parquet/arrow/column_decoder.cpp
                                  parquet/arrow/entry.cpp parquet/arrow/parquet_file.cpp)
  target_include_directories(hotrow_arrow SYSTEM PRIVATE ${ARROW_INCLUDE_DIR})
  target_link_libraries(hotrow_arrow PRIVATE hotrow_base fmt::fmt ${ARROW_LIBRARIES})
  # Once installed, it finds Arrow in a folder of its own, or else in the pyarrow beside the package.
  set_target_properties(hotrow_arrow PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/hotrow
                        BUILD_RPATH "$ORIGIN/arrow" INSTALL_RPATH_USE_LINK_PATH OFF
                        INSTALL_RPATH "$ORIGIN/$<IF:$<BOOL:${SKBUILD}>,../../../pyarrow,arrow>")
endif()
