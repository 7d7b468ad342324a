#pragma once

#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/exchange/foreign_tensor.h"

namespace hotrow::checkpoint {

// A table's dim is 0 unless the source states it. Throws InvalidArgument, naming the file.
ForeignModel read_source(const std::string& source, const ImportOptions& options);

}  // namespace hotrow::checkpoint
