#pragma once

#include <cstdint>
#include <memory>

#include "host/data/sample.h"

namespace hotrow::data {

// Draws at random from a buffer of `capacity` samples, refilling it from `source`. A source that
// fits is shuffled uniformly; a capacity of 1 keeps its order.
std::unique_ptr<SampleSource> shuffle(std::unique_ptr<SampleSource> source, std::uint32_t capacity,
                                      std::uint64_t seed);

}  // namespace hotrow::data
