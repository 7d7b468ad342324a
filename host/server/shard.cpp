#include "host/server/shard.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "host/core/log.h"
#include "host/core/random.h"

namespace hotrow {
namespace {

constexpr std::uint64_t kScanChunkBytes = 4 << 20;

}  // namespace

Shard::Shard(Device& device, std::size_t memory_limit)
    : store_(device.make_store({memory_limit, unpredictable_bits()})) {}

std::uint32_t Shard::declare(const TableSpec& spec) {
  validate(spec);
  if (const auto found = numbers_.find(spec.id()); found != numbers_.end()) {
    const TableSpec& existing = specs_[found->second];
    if (existing == spec) return found->second;
    throw InvalidArgument(fmt::format("table '{}' exists with {}, so '{}' cannot have {}",
                                      existing.name, describe(existing), spec.name,
                                      describe(spec)));
  }
  const std::uint32_t table = store_->add_table(spec);
  specs_.push_back(spec);
  skipped_reported_.push_back(0);
  numbers_.emplace(spec.id(), table);
  return table;
}

std::uint32_t Shard::find(std::uint64_t id) const {
  const auto found = numbers_.find(id);
  if (found == numbers_.end()) throw InvalidArgument(fmt::format("no table has id {:016x}", id));
  return found->second;
}

void Shard::write(const Batch& batch, protocol::WriteKind kind, float scale) {
  switch (kind) {
    case protocol::WriteKind::kPush:
      store_->update(batch, scale);
      ++version_;
      break;
    case protocol::WriteKind::kAssign:
      store_->assign(batch);
      break;
    case protocol::WriteKind::kErase:
      store_->erase(batch);
      break;
    case protocol::WriteKind::kAdd:
    case protocol::WriteKind::kSubtract:
      break;  // These name only variables.
  }
  report_skipped_rows();
}

ScanChunk Shard::scan(std::uint32_t table, std::uint64_t cursor, bool digest_only) {
  const RecordFormat format = record_format(specs_[table]);
  const std::size_t record_bytes = format.floats * sizeof(float);
  const std::uint64_t chunks =
      1 + store_->stats(table).rows * (sizeof(Key) + record_bytes) / kScanChunkBytes;
  const HashRange range{cursor, cursor + std::min(~cursor, ~std::uint64_t{0} / chunks)};
  Records records = store_->scan(table, range);

  ScanChunk chunk;
  chunk.progress = {range.last + 1, static_cast<std::uint32_t>(records.keys.size())};
  for (std::size_t i = 0; i < records.keys.size(); ++i) {
    const float* const record = &records.values[i * format.floats];
    if (digest_only) {
      chunk.progress.digest +=
          XXH3_64bits_withSeed(record, record_bytes, hash_key(records.keys[i], format.seed));
    } else {
      chunk.rows.insert(chunk.rows.end(), record, record + format.dim);
    }
  }
  if (!digest_only) chunk.keys = std::move(records.keys);
  return chunk;
}

void Shard::report_skipped_rows() {
  for (std::uint32_t table = 0; table < specs_.size(); ++table) {
    const std::uint64_t skipped = store_->recent_stats(table).skipped_rows;
    if (skipped == 0 || skipped < 2 * skipped_reported_[table]) continue;
    skipped_reported_[table] = skipped;
    log_warning(fmt::format("table '{}' has skipped {} row update(s) that held NaN or Inf",
                            specs_[table].name, skipped));
  }
}

}  // namespace hotrow
