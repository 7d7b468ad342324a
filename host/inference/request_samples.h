// A request has a tensor for each of the model's columns. Its elements mean what they would as the
// cells of a file, so a row gets the same score either way.

#pragma once

#include "host/data/schema.h"
#include "host/inference/tensors.h"

namespace hotrow::inference {

inline constexpr std::size_t kMaxRequestRows = 65536;

// Throws InvalidArgument, which names the input and the row.
data::Samples samples_of(const data::Schema& schema, const std::vector<InputTensor>& inputs);

}  // namespace hotrow::inference
