// A job's schema comes from its flags, and otherwise from the first input that has data.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/inputs.h"
#include "host/data/text/file_head.h"

namespace hotrow::data {

// Where a guess could be wrong, this throws InvalidArgument and names the flag that settles it.
Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags);

}  // namespace hotrow::data
