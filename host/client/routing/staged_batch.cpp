#include "host/client/routing/staged_batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "host/base/require.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

void check_rows(const Operand& operand, std::size_t count) {
  const std::size_t dim = operand.table->spec.dim;
  require(operand.rows.precision <= Precision::kBFloat16, "the rows' precision is unknown");
  const std::size_t given = operand.rows.bytes.size() / bytes_per_value(operand.rows.precision);
  if (operand.stride == 0) {
    require(given == count * dim, "{} rows of dim {} take {} values, but the span has {}", count,
            dim, count * dim, given);
    return;
  }
  require(operand.stride >= dim && operand.stride <= kMaxFeatureFloats,
          "a stride of {} does not suit rows of dim {}", operand.stride, dim);
  const std::size_t needed = count == 0 ? 0 : (count - 1) * operand.stride + dim;
  require(given >= needed, "{} rows of dim {} at stride {} take {} values, but the span has {}",
          count, dim, operand.stride, needed, given);
}

// The rows are written only if they came as an output.
float* as_rows(const std::byte* bytes) {
  return reinterpret_cast<float*>(const_cast<std::byte*>(bytes));
}

// Checks the operand, and returns a Feature that points into the caller's memory.
Feature checked_feature(const Operand& operand, RowUse use) {
  const auto& [offsets, pooling, weights, first_offset] = operand.bags;
  const std::size_t keys = operand.keys.size();
  const std::size_t rows = offsets.empty() ? keys : offsets.size() - 1;
  require(std::max(keys, rows) <= kMaxBatchKeys, "one call can take {} keys or bags",
          kMaxBatchKeys);
  require(pooling <= Pooling::kSqrtN, "the pooling is unknown");
  require(first_offset >= 0 && std::cmp_less_equal(first_offset, kMaxBatchKeys),
          "the first offset must be from 0 to {}, not {}", kMaxBatchKeys, first_offset);
  require(weights.empty() || !offsets.empty(), "weights need bag offsets");
  require(weights.empty() || weights.size() == keys, "there are {} keys but {} weights", keys,
          weights.size());
  if (use != RowUse::kNone) check_rows(operand, rows);
  return {
      .keys = operand.keys.data(),
      .rows = as_rows(operand.rows.bytes.data()),
      .offsets = offsets.empty() ? nullptr : offsets.data(),
      .weights = weights.empty() ? nullptr : weights.data(),
      .key_count = static_cast<std::uint32_t>(keys),
      .row_count = static_cast<std::uint32_t>(rows),
      .stride = operand.stride == 0 ? operand.table->spec.dim
                                    : static_cast<std::uint32_t>(operand.stride),
      .first_offset = static_cast<std::uint32_t>(first_offset),
      .pooling = pooling,
      .precision = operand.rows.precision,
  };
}

}  // namespace

std::uint32_t number_of(const DeclaredTable& table) {
  if (table.number) return *table.number;
  throw InvalidArgument(table.spec.title() +
                        " has been dropped, renamed or resized; open it again");
}

StagedBatch::StagedBatch(Device& device, BufferPool pool, std::span<const Operand> operands,
                         std::span<const std::uint32_t> homes, RowUse use)
    : device_(&device), pool_(std::move(pool)) {
  entries_.reserve(operands.size());
  for (const Operand& operand : operands) {
    const TableSpec& spec = operand.table->spec;
    if (operand.lr) validate_rate(*operand.lr, spec.title());
    try {
      entries_.push_back(
          {number_of(*operand.table), spec.dim, place(checked_feature(operand, use), operand, use),
           operand.lr.value_or(kOwnRate), homes.empty() ? kNoHome : homes[entries_.size()]});
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(fmt::format("table '{}': {}", spec.name, error.what()));
    }
  }
  // A copy from pinned memory would otherwise still be reading when the call returns.
  if (!inputs_.empty()) device.synchronize();
}

template <class T>
const T* StagedBatch::place_input(std::span<const T> values) {
  if (values.empty()) return nullptr;
  if (device_->owns(values.data())) return values.data();
  const Buffer& copy = inputs_.emplace_back(pool_.acquire(values.size_bytes()));
  device_->copy(copy.data(), values.data(), copy.size());
  return copy.as<T>();
}

Feature StagedBatch::place(Feature feature, const Operand& operand, RowUse use) {
  const bool offsets_on_gpu =
      device_->is_gpu() && feature.offsets != nullptr && device_->owns(feature.offsets);
  if (!offsets_on_gpu) check_offsets(feature);
  if (!device_->is_gpu()) return feature;

  const Feature given = feature;
  const std::uint32_t dim = operand.table->spec.dim;
  feature.keys = place_input(operand.keys);
  feature.offsets = place_input(operand.bags.offsets);
  feature.weights = place_input(operand.bags.weights);
  if (use == RowUse::kNone || feature.row_count == 0 || device_->owns(given.rows)) return feature;
  const std::size_t value_bytes = bytes_per_value(feature.precision);
  if (use == RowUse::kInput) {
    const std::size_t extent = std::size_t{feature.row_count - 1} * feature.stride + dim;
    feature.rows = as_rows(place_input(operand.rows.bytes.first(extent * value_bytes)));
  } else {
    const Buffer packed = pool_.acquire(value_bytes * feature.row_count * dim);
    outputs_.push_back({packed, given, dim});
    feature.rows = packed.as<float>();
    feature.stride = dim;
  }
  return feature;
}

void StagedBatch::copy_back() {
  for (const auto& [packed, destination, dim] : outputs_) {
    // The columns between strided rows are not ours to overwrite.
    const bool strided = destination.stride != dim;
    std::vector<std::byte> landing(strided ? packed.size() : 0);
    device_->copy(strided ? static_cast<void*>(landing.data()) : destination.rows, packed.data(),
                  packed.size());
    device_->synchronize();
    const std::size_t row_bytes = dim * bytes_per_value(destination.precision);
    for (std::uint32_t row = 0; strided && row < destination.row_count; ++row) {
      std::memcpy(destination.row(row), &landing[row * row_bytes], row_bytes);
    }
  }
}

}  // namespace hotrow
