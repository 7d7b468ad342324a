#include "host/server/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/core/log.h"
#include "host/core/random.h"

namespace hotrow {

Shard::Shard(Device& device, std::size_t memory_limit)
    : salt_(unpredictable_bits()),
      store_(device.make_store({memory_limit, salt_})),
      scan_pool_(device.staging_memory()) {}

std::uint32_t Shard::declare(const TableSpec& spec) {
  validate(spec);
  const auto found = numbers_.find(spec.id());
  if (found == numbers_.end()) return numbers_[spec.id()] = add({spec});
  const Entry& existing = tables_[found->second];
  if (!existing.restored_from.empty() && existing.spec.name == spec.name) {
    return found->second = adopt(found->second, spec);
  }
  if (existing.spec == spec) return found->second;
  throw InvalidArgument(fmt::format("table '{}' exists with {}, so '{}' cannot have {}",
                                    existing.spec.name, describe(existing.spec), spec.name,
                                    describe(spec)));
}

std::uint32_t Shard::add(Entry entry) {
  const std::uint32_t table = store_->add_table(entry.spec);
  tables_.push_back(std::move(entry));
  return table;
}

// Gives a restored table its declaration, and returns its number, which may be a new one.
std::uint32_t Shard::adopt(std::uint32_t table, const TableSpec& spec) {
  const Entry restored = tables_[table];
  checkpoint::require_fit({restored.spec, restored.has_optimizer}, spec, restored.restored_from);
  if (restored.spec.optimizer.kind == spec.optimizer.kind) {
    const TableStats stats = store_->stats(table);
    store_->redeclare(table, spec, stats.steps, stats.skipped_rows);
    tables_[table] = {spec};
    return table;
  }
  // Its records have no room for this optimizer's state.
  const std::uint32_t wider = add({spec});
  try {
    copy_weights(table, wider);
  } catch (...) {
    store_->replace_table(wider, spec);
    throw;
  }
  store_->replace_table(table, restored.spec);
  return wider;
}

void Shard::copy_weights(std::uint32_t from, std::uint32_t to) {
  store_->reserve(to, store_->stats(from).rows);
  std::uint64_t cursor = 0;
  do {
    const HashRange range = chunk_at(from, cursor);
    const Records records = store_->scan(from, range, scan_pool_);
    if (records.size() != 0) store_->load(to, records);
    cursor = range.last + 1;
  } while (cursor != 0);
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

HashRange Shard::chunk_at(std::uint32_t table, std::uint64_t cursor) {
  const std::size_t row_bytes = sizeof(Key) + record_format(spec(table)).floats * sizeof(float);
  // A little short, so that a chunk with more rows than the average is still one chunk.
  const std::uint64_t chunks =
      1 + store_->stats(table).rows * row_bytes / (kRecordChunkBytes / 16 * 15);
  return {cursor, cursor + std::min(~cursor, ~std::uint64_t{0} / chunks)};
}

ScanChunk Shard::scan(std::uint32_t table, std::uint64_t cursor, bool digest_only) {
  const HashRange range = chunk_at(table, cursor);
  const Records records = store_->scan(table, range, scan_pool_);
  const std::span<const Key> keys = records.key_list();
  const RecordFormat format = record_format(spec(table));

  ScanChunk chunk;
  chunk.progress = {range.last + 1, static_cast<std::uint32_t>(keys.size())};
  if (digest_only) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      chunk.progress.digest += records.hash_row(i, hash_key(keys[i], format.seed));
    }
  } else {
    const float* const rows = records.weights.as<float>();
    chunk.keys.assign(keys.begin(), keys.end());
    chunk.rows.assign(rows, rows + keys.size() * format.dim);
  }
  return chunk;
}

std::vector<checkpoint::SavedTable> Shard::list() {
  std::vector<checkpoint::SavedTable> all;
  all.reserve(numbers_.size());
  for (const auto& [id, table] : numbers_) {
    all.push_back({spec(table), tables_[table].has_optimizer, store_->stats(table)});
  }
  return all;
}

void Shard::require_fit(const checkpoint::SavedTable& saved, const std::string& path) const {
  const auto found = numbers_.find(saved.spec.id());
  if (found == numbers_.end() || !tables_[found->second].restored_from.empty()) return;
  checkpoint::require_fit(saved, spec(found->second), path);
}

void Shard::reset(const checkpoint::SavedTable& saved, const std::string& path) {
  require_fit(saved, path);
  const std::uint64_t id = saved.spec.id();
  const Entry undeclared{saved.spec, path, saved.has_optimizer};
  if (!numbers_.contains(id)) numbers_[id] = add(undeclared);
  const std::uint32_t table = numbers_[id];
  Entry& entry = tables_[table];
  store_->replace_table(table, entry.restored_from.empty() ? entry.spec : saved.spec);
  if (!entry.restored_from.empty()) entry = undeclared;
  store_->redeclare(table, entry.spec, saved.stats.steps, saved.stats.skipped_rows);
}

void Shard::abandon(std::uint64_t id) {
  const auto found = numbers_.find(id);
  if (found == numbers_.end()) return;
  store_->replace_table(found->second, spec(found->second));
  if (!tables_[found->second].restored_from.empty()) numbers_.erase(found);
}

void Shard::report_skipped_rows() {
  for (std::uint32_t table = 0; table < tables_.size(); ++table) {
    const std::uint64_t skipped = store_->recent_stats(table).skipped_rows;
    if (skipped == 0 || skipped < 2 * tables_[table].skipped_reported) continue;
    tables_[table].skipped_reported = skipped;
    log_warning(fmt::format("table '{}' has skipped {} row update(s) that held NaN or Inf",
                            spec(table).name, skipped));
  }
}

}  // namespace hotrow
