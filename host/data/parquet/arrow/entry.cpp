#include "host/data/parquet/arrow/arrow.h"

extern "C" [[gnu::visibility("default")]] const void* hotrow_arrow_module() {
  using namespace hotrow::data;
  static constexpr ArrowModule kModule{open_parquet, open_object, list_objects, close_buckets};
  return &kModule;
}
