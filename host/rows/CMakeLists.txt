hotrow_layer(rows
  SOURCES array.cpp best_rows.cpp initializer.cpp optimizer_spec.cpp partitioners.cpp payload_layout.cpp
          records.cpp table_spec.cpp variable_spec.cpp
  USES base
  PRIVATE PkgConfig::xxHash)
