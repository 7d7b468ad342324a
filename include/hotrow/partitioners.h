// A partitioner decides how many parts a variable is split into. Those defined here throw
// InvalidArgument, when they are called, for a limit below 1.

#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "hotrow/array.h"

namespace hotrow {

// Returns a variable's number of parts along each axis. Only the first may be above 1, and it is
// capped at the number of rows. A partitioner is not called for a scalar. The parts' sizes differ
// by one row at most, and the larger come first.
using Partitioner = std::function<std::vector<std::int64_t>(const Shape& shape, DType dtype)>;

struct FixedShards {
  std::int64_t count = 1;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

// The number of parts is the size divided by `min_bytes`, rounded up, and at most `max_shards`.
struct MinSize {
  std::int64_t min_bytes = 256 << 10;
  std::int64_t max_shards = 1;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

// Makes the fewest parts that each hold at most `max_bytes` or one row. `max_shards` 0 is no limit.
struct MaxSize {
  std::int64_t max_bytes = 0;
  std::int64_t max_shards = 0;

  std::vector<std::int64_t> operator()(const Shape& shape, DType dtype) const;
};

}  // namespace hotrow
