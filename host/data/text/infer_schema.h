#pragma once

#include "host/data/column_flags.h"
#include "host/data/inputs.h"
#include "host/data/text/file_head.h"

namespace hotrow::data {

// From the flags, and for what they leave open from the head of the first input that has data.
// Where a guess could be wrong it throws InvalidArgument, naming the flag that settles it.
Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags);

}  // namespace hotrow::data
