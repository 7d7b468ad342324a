#include "hotrow/partitioners.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/rows/variable_spec.h"

namespace hotrow {
namespace {

using Counts = std::vector<std::int64_t>;

std::int64_t rows_of(const Shape& shape) {
  return shape.empty() ? 1 : std::max<std::int64_t>(1, shape.front());
}

std::int64_t bytes_of(const Shape& shape, DType dtype) {
  return std::max<std::int64_t>(1,
                                static_cast<std::int64_t>(element_count(shape) * size_of(dtype)));
}

// Rounds up, without the overflow that a limit near the largest integer would cause.
std::int64_t pieces(std::int64_t total, std::int64_t each) { return (total - 1) / each + 1; }

Counts along_first_axis(const Shape& shape, std::int64_t parts) {
  Counts counts(shape.size(), 1);
  if (!counts.empty()) counts.front() = std::min(parts, rows_of(shape));
  return counts;
}

}  // namespace

Counts FixedShards::operator()(const Shape& shape, DType /*dtype*/) const {
  require(count >= 1, "the FixedShards partitioner needs a count of 1 or more, not {}", count);
  return along_first_axis(shape, count);
}

Counts MinSize::operator()(const Shape& shape, DType dtype) const {
  require(min_bytes >= 1 && max_shards >= 1,
          "the MinSize partitioner needs min_bytes and max_shards of 1 or more, not {} and {}",
          min_bytes, max_shards);
  return along_first_axis(shape, std::min(max_shards, pieces(bytes_of(shape, dtype), min_bytes)));
}

Counts MaxSize::operator()(const Shape& shape, DType dtype) const {
  require(max_bytes >= 1 && max_shards >= 0,
          "the MaxSize partitioner needs max_bytes of 1 or more and max_shards of 0 or more, not "
          "{} and {}",
          max_bytes, max_shards);
  const std::int64_t row_bytes = pieces(bytes_of(shape, dtype), rows_of(shape));
  const std::int64_t parts =
      pieces(rows_of(shape), std::max<std::int64_t>(1, max_bytes / row_bytes));
  return along_first_axis(shape, max_shards == 0 ? parts : std::min(parts, max_shards));
}

}  // namespace hotrow
