#include "host/data/parquet/arrow_module.h"

#include <atomic>

#include "host/base/module.h"
#include "hotrow/error.h"

namespace hotrow::data {
namespace {

std::atomic<const ArrowModule*> loaded_module = nullptr;

}  // namespace

BucketsScope::~BucketsScope() {
  if (const ArrowModule* const arrow = loaded_module) arrow->close_buckets();
}

const ArrowModule& arrow_module() try {
  if (loaded_module == nullptr) loaded_module = &load_module<ArrowModule>("hotrow_arrow");
  return *loaded_module;
} catch (const IoError& error) {
  throw InvalidArgument(
      std::string("Parquet and buckets need Apache Arrow, which docs/installing.md says how to "
                  "add: ") +
      error.what());
}

}  // namespace hotrow::data
