// Samples are shuffled in bounded memory, by drawing at random from a buffer that is kept full.

#pragma once

#include <cstdint>
#include <memory>

#include "host/data/sample.h"

namespace hotrow::data {

// A source that fits in `capacity` samples is shuffled uniformly. A capacity of 1 keeps its order.
std::unique_ptr<SampleSource> shuffle(std::unique_ptr<SampleSource> source, std::uint32_t capacity,
                                      std::uint64_t seed);

}  // namespace hotrow::data
