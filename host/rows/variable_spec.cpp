#include "host/rows/variable_spec.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>

#include "host/base/message.h"
#include "host/base/require.h"
#include "host/rows/table_spec.h"

namespace hotrow {
namespace {

constexpr std::size_t kMaxRank = 32;

std::uint32_t count_parts(const VariableSpec& spec, const Partitioner& partitioner) {
  const std::vector<std::int64_t> counts = partitioner(spec.shape, spec.dtype);
  require(counts.size() == spec.shape.size() && counts.front() >= 1 &&
              std::all_of(counts.begin() + 1, counts.end(),
                          [](std::int64_t count) { return count == 1; }),
          "{}: its partitioner gave {} for shape {}, but must give a count for each axis: 1 or "
          "more for the first, and 1 for the others",
          spec.title(), counts, spec.shape);
  const std::int64_t parts = std::min(counts.front(), spec.shape.front());
  require(std::cmp_less_equal(parts, kMaxParts),
          "{}: its partitioner gave {} parts, and the limit is {}", spec.title(), parts, kMaxParts);
  return static_cast<std::uint32_t>(parts);
}

}  // namespace

std::size_t element_count(const Shape& shape) {
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    require(size >= 0 && (size == 0 || count <= kMaxElements / size),
            "shape {} is negative or too large", shape);
    count *= size;
  }
  return static_cast<std::size_t>(count);
}

std::string describe(DType dtype, const Shape& shape) {
  const char* const integer = dtype == DType::kInt32 ? "int32" : "int64";
  return fmt::format("{}{}", dtype == DType::kFloat32 ? "float32" : integer, shape);
}

void validate_shape(const std::string& name, DType dtype, const Shape& shape) {
  validate_name(name, "variable");
  require(dtype <= DType::kInt64, "variable '{}': its dtype is unknown", name);
  require(shape.size() <= kMaxRank, "variable '{}': it has more than {} dimensions", name,
          kMaxRank);
  require(std::ranges::all_of(shape, [](std::int64_t size) { return size > 0; }),
          "variable '{}': every dimension must be positive in {}", name, describe(dtype, shape));
  element_count(shape);
}

std::uint32_t VariableSpec::part_with(std::size_t row) const {
  const std::size_t least = rows() / parts;
  const std::size_t longer = rows() % parts;
  return static_cast<std::uint32_t>(row < longer * (least + 1) ? row / (least + 1)
                                                               : (row - longer) / least);
}

std::string VariableSpec::part_name(std::uint32_t part) const {
  return parts == 1 ? name : fmt::format("{}/part_{}", name, part);
}

std::uint64_t VariableSpec::part_id(std::uint32_t part) const {
  return XXH3_64bits_withSeed(name.data(), name.size(), part);
}

VariableSpec make_variable_spec(const std::string& name, DType dtype, const Shape& shape,
                                const VariableOptions& options) {
  VariableSpec spec{
      .name = name,
      .dtype = dtype,
      .shape = shape,
      .is_trainable = options.optimizer.has_value(),
      .optimizer = options.optimizer ? make_optimizer_spec(*options.optimizer) : OptimizerSpec{}};
  validate_shape(spec.name, spec.dtype, spec.shape);
  require(spec.is_trainable || !options.schedule, "{}: a schedule needs an optimizer",
          spec.title());
  const std::optional<int> shard =
      options.colocate_with ? options.colocate_with->shard : options.shard;
  if (shard) {
    require(*shard >= 0, "{}: there is no shard {}", spec.title(), *shard);
    spec.pin = options.colocate_with ? Pin::kColocated : Pin::kShard;
    spec.pinned_shard = static_cast<std::uint32_t>(*shard);
  }
  if (options.partitioner && !options.colocate_with && !shape.empty()) {
    spec.parts = count_parts(spec, options.partitioner);
  }
  validate(spec);
  return spec;
}

void validate(const VariableSpec& spec) {
  validate_shape(spec.name, spec.dtype, spec.shape);
  require(spec.pin <= Pin::kColocated && spec.parts >= 1 &&
              spec.parts <= std::min<std::size_t>(kMaxParts, spec.rows()),
          "{}: its declaration is malformed", spec.title());
  require(spec.first_row(1) * spec.row_bytes() <= kMaxPayloadBytes,
          "{}: a part can have {} bytes, so {} needs a partitioner that gives more than {} part(s)",
          spec.title(), kMaxPayloadBytes, describe(spec.dtype, spec.shape), spec.parts);
  if (!spec.is_trainable) return;
  validate(spec.optimizer, spec.title());
  require(spec.dtype == DType::kFloat32, "{}: only floats can have an optimizer", spec.title());
  require(spec.optimizer.kind != OptimizerKind::kRowwiseAdagrad,
          "{}: RowwiseAdagrad is only for tables", spec.title());
}

std::string describe(const VariableSpec& spec) {
  const char* const how = spec.pin == Pin::kShard ? "pinned to" : "colocated on";
  return fmt::format(
      "{} in {} part(s){}, and {}", describe(spec.dtype, spec.shape), spec.parts,
      spec.pin == Pin::kNone ? "" : fmt::format(" {} shard {}", how, spec.pinned_shard),
      spec.is_trainable ? describe(spec.optimizer) : "no optimizer");
}

}  // namespace hotrow
