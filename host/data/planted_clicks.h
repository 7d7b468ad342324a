// These functions draw synthetic clicks from a known model, in the shape of Criteo's data.

#pragma once

#include <cstdint>

#include "host/data/samples.h"

namespace hotrow::data {

// The model has skewed ids in fields of very different sizes, each id with a weight of its own,
// some pairwise effects, and numeric effects. It is fixed, and each `stream` is an endless sequence
// of its samples. This returns `count` of them, starting at number `first`.
Samples planted_clicks(std::uint64_t stream, std::uint64_t first, std::size_t count);

// Returns the log-odds that a sample's label was drawn with. No model can predict it better.
float planted_logit(const Sample& sample);

}  // namespace hotrow::data
