hotrow_layer(data
  SOURCES batch_stream.cpp criteo.cpp input_file.cpp line_reader.cpp planted_clicks.cpp
          shuffle.cpp
  USES core
  PRIVATE ZLIB::ZLIB)
