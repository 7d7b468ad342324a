#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "hotrow/array.h"

namespace hotrow {

// Gives a variable's number of parts along each axis. Only the first may be above 1, and it is
// lowered to the number of rows. It is not called for a scalar.
using Partitioner = std::function<std::vector<std::int64_t>(const Shape& shape, DType dtype)>;

// These throw InvalidArgument, when they are called, for a limit below 1.

struct FixedShards {
  std::int64_t count = 1;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

// One part for each `min_bytes` or what is left of them, up to `max_shards`.
struct MinSize {
  std::int64_t min_bytes = 256 << 10;
  std::int64_t max_shards = 1;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

// The fewest parts of at most `max_bytes`, or of one row. A `max_shards` of 0 is no limit.
struct MaxSize {
  std::int64_t max_bytes = 0;
  std::int64_t max_shards = 0;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

}  // namespace hotrow
