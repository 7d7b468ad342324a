#include "host/data/parquet/arrow_module.h"

#include "host/base/module.h"
#include "hotrow/error.h"

namespace hotrow::data {

const ArrowModule& arrow_module() try {
  static const ArrowModule& loaded = load_module<ArrowModule>("hotrow_arrow");
  return loaded;
} catch (const IoError& error) {
  throw InvalidArgument(
      std::string("Parquet and buckets need Apache Arrow, which docs/installing.md says how to "
                  "add: ") +
      error.what());
}

}  // namespace hotrow::data
