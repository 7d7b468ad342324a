#include "host/shard/checkpoints/shard_update.h"

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "hotrow/partitioners.h"

namespace hotrow {
namespace {

// A step takes about as long as a read of a few hundred keys. A GPU's goes mostly on waiting.
constexpr std::size_t kCpuStepBytes = std::size_t{32} << 10;
constexpr std::size_t kMostCpuStepRows = 256;
constexpr std::size_t kGpuStepBytes = std::size_t{1} << 20;
constexpr std::int64_t kVariablePartBytes = std::int64_t{1} << 20;

TableSpec for_serving(TableSpec spec) {
  spec.optimizer = {};
  spec.policy = {spec.policy.precision};
  return spec;
}

}  // namespace

ShardUpdate::ShardUpdate(ShardContents shard, const checkpoint::Manifest& manifest,
                         std::map<std::string, Buffer> variables)
    : shard_(shard), manifest_(manifest), values_(std::move(variables)) {
  for (const auto& [name, values] : values_) {
    const checkpoint::SavedVariable& saved = manifest.variables.at(name);
    const std::int64_t part_bytes =
        std::max(kVariablePartBytes, 2 * static_cast<std::int64_t>(values.size() / kMaxParts));
    const VariableSpec spec =
        make_variable_spec(name, saved.dtype, saved.shape, {.partitioner = MaxSize{part_bytes}});
    for (std::uint32_t index = 0; index < spec.parts; ++index) to_make_.emplace_back(spec, index);
  }
}

ShardUpdate::~ShardUpdate() {
  try {
    for (const auto& [name, target] : targets_) {
      target.is_served ? shard_.tables.store().track_changes(target.table, false)
                       : shard_.tables.retire(target.table);
    }
  } catch (const std::exception& error) {
    log_warning(std::string("the tables of an update were not freed: ") + error.what());
  }
}

bool ShardUpdate::begin(bool in_place) {
  TableCatalog& tables = shard_.tables;
  const bool is_increment = manifest_.parent.has_value();
  bool changes_served_rows = false;
  for (const auto& [name, saved] : manifest_.tables) {
    if (manifest_.is_sightings(name)) continue;
    const TableSpec spec = for_serving(saved.spec);
    const std::optional<std::uint32_t> served = tables.find_named(name);
    if (served && in_place && have_same_layout(tables.spec(*served), spec)) {
      targets_[name] = {*served, true};
      changes_served_rows = true;
      if (is_increment) continue;
      // The rows that a full checkpoint leaves unchanged are those that it lacks.
      tables.store().track_changes(*served, true);
      to_sweep_.push_back(name);
      continue;
    }
    if (served && is_increment) throw DataLoss("it builds on a checkpoint that has other tables");
    const Target& target = targets_[name] = {tables.add_unnamed(spec)};
    try {
      tables.enforcer().reserve(target.table, fullest_part(saved.stats.rows, shard_.site.count),
                                Reservation::kExact);
    } catch (const OutOfMemory& error) {
      log_debug(error.what());  // The estimate is generous, so the rows may fit yet.
    }
  }
  return changes_served_rows;
}

std::size_t ShardUpdate::rows_in_step(std::uint32_t table) const {
  const std::size_t row_bytes = sizeof(Key) + shard_.tables.spec(table).dim * sizeof(float);
  return shard_.device.is_gpu() ? kGpuStepBytes / row_bytes
                                : std::min(kCpuStepBytes / row_bytes, kMostCpuStepRows);
}

bool ShardUpdate::load_some(const std::string& table, Records& records) {
  Target& target = targets_.at(table);
  const std::size_t count = std::min(records.size(), rows_in_step(target.table));
  shard_.tables.enforcer().load(target.table, records.slice(0, count));
  target.loaded_rows += count;
  records = records.slice(count, records.size() - count);
  return records.size() != 0;
}

bool ShardUpdate::remove_some_stale_rows(const Target& target) {
  TableCatalog& tables = shard_.tables;
  const std::uint64_t rows = tables.store().stats(target.table).rows;
  if (rows <= target.loaded_rows) return false;
  // Passing over a row takes much less time than loading one.
  const std::uint64_t ranges = 1 + rows / (8 * rows_in_step(target.table));
  const HashRange range{cursor_, cursor_ + std::min(~cursor_, ~std::uint64_t{0} / ranges)};
  const Records stale =
      tables.store()
          .take_changes(target.table, range, RowChoice::kUnchanged, tables.scan_pool())
          .rows;
  if (stale.size() != 0) tables.store().load(target.table, {stale.keys});
  cursor_ = range.last + 1;
  return cursor_ != 0;
}

bool ShardUpdate::complete_some() {
  if (!to_sweep_.empty()) {
    if (remove_some_stale_rows(targets_.at(to_sweep_.front()))) return true;
    to_sweep_.pop_front();
    cursor_ = 0;
  } else if (!to_make_.empty()) {
    const auto& [spec, index] = to_make_.front();
    const Buffer values = values_.at(spec.name).slice(spec.first_row(index) * spec.row_bytes(),
                                                      spec.rows_of(index) * spec.row_bytes());
    StoredPart part = shard_.variables.make_part(spec, index, values);
    // A reader's copy must never pass for current, even one from before this server was restarted.
    part.set_version(manifest_.id | 1);
    parts_.emplace(spec.part_id(index), std::move(part));
    to_make_.pop_front();
  }
  return !to_sweep_.empty() || !to_make_.empty();
}

void ShardUpdate::finish() {
  TableCatalog& tables = shard_.tables;
  for (const std::string& name : tables.names()) {
    if (!targets_.contains(name)) tables.drop(tables.open(name));
  }
  for (auto& [name, target] : targets_) {
    if (!std::exchange(target.is_served, true)) tables.publish(target.table);
    tables.set_steps(target.table, manifest_.tables.at(name).stats.steps);
  }
  shard_.variables.replace_all(std::move(parts_));
  tables.set_version(manifest_.version);
}

}  // namespace hotrow
