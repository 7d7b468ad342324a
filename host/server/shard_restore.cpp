#include "host/server/shard_restore.h"

#include <algorithm>

#include "host/core/log.h"
#include "host/core/require.h"

namespace hotrow {

using checkpoint::PartKind;
using protocol::Stage;

ShardRestore::ShardRestore(ShardContents shard, checkpoint::Checkpoint checkpoint,
                           const protocol::BeginRestore& request)
    : shard_(shard),
      checkpoint_(std::move(checkpoint)),
      map_{shard.site.count, request.sharding},
      sets_version_(request.version),
      variables_{std::make_shared<checkpoint::Link>(checkpoint_.own()), request.optimizer_state} {
  const checkpoint::Manifest& manifest = checkpoint_.manifest();
  for (const auto& [name, table] : manifest.tables) {
    tables_[name] = request.optimizer_state ? table : weights_of(table);
    shard.tables.require_fit(tables_[name], checkpoint_.path());
  }
  for (const checkpoint::SavedTable& held : shard.tables.list()) {
    replaces_rows_ |= tables_.contains(held.spec.name) && held.stats != TableStats{};
  }
  for (const VariableSpec& spec : shard.variables.directory().specs()) {
    if (manifest.variables.contains(spec.name))
      require_fit(variables_.variable(spec.name), spec, checkpoint_.path());
  }
  require_room();
}

protocol::RestorePlan ShardRestore::plan() const {
  return {checkpoint_.manifest().id, info_of(checkpoint_.own()), replaces_rows_};
}

std::vector<checkpoint::PartRef> ShardRestore::variable_parts() const {
  std::vector<checkpoint::PartRef> parts;
  std::uint32_t turn = 0;
  for (const checkpoint::Part& part : checkpoint_.manifest().parts) {
    if (part.kind == PartKind::kVariables && turn++ % map_.count == shard_.site.index) {
      parts.push_back({&checkpoint_.own(), &part});
    }
  }
  return parts;
}

// Each checkpoint's removals come before its rows, to make room for them.
std::vector<checkpoint::PartRef> ShardRestore::row_parts() const {
  std::vector<checkpoint::PartRef> parts;
  for (const checkpoint::Link& link : checkpoint_.chain()) {
    for (const PartKind kind : {PartKind::kRemovals, PartKind::kRows}) {
      for (const checkpoint::Part& part : link.manifest.parts) {
        if (part.kind == kind &&
            checkpoint::may_share_keys(link.manifest.shards, part.shard, map_, shard_.site.index)) {
          parts.push_back({&link, &part});
        }
      }
    }
  }
  return parts;
}

// The most that this shard will hold of the table along the way.
std::uint64_t ShardRestore::expected_rows(const std::string& table) const {
  const checkpoint::Manifest& full = checkpoint_.chain().front().manifest;
  std::uint64_t rows = 0;
  if (map_.sharding == Sharding::kModulo && full.shards == map_) {  // which may be far from even
    for (const checkpoint::Part& part : full.parts) {
      if (part.kind != PartKind::kRows || part.shard != shard_.site.index) continue;
      for (const checkpoint::Piece& piece : part.pieces)
        rows += piece.name == table ? piece.count : 0;
    }
    return rows;
  }
  for (const checkpoint::Link& link : checkpoint_.chain()) {
    const auto found = link.manifest.tables.find(table);
    if (found != link.manifest.tables.end()) rows = std::max(rows, found->second.stats.rows);
  }
  return fullest_part(rows, map_.count);
}

// Only what surely cannot fit is refused here.
void ShardRestore::require_room() const {
  const std::size_t limit = shard_.tables.store().memory_limit();
  std::uint64_t bytes = 0;
  for (const auto& [name, table] : tables_) {
    const std::uint64_t rows = std::min(table.stats.rows / map_.count, expected_rows(name));
    const TableSpec spec = shard_.tables.spec_after_reset(table);
    if (spec.policy.eviction != Eviction::kNone) continue;
    bytes += rows * record_format(spec).stride * sizeof(float) +
             IndexLoad::of(false).buckets_needed(rows) * sizeof(Bucket);
  }
  if (limit == 0 || bytes <= limit) return;
  throw OutOfMemory(
      fmt::format("its share of checkpoint {} takes {} bytes or more, and its memory limit is {}",
                  checkpoint_.path(), bytes, limit));
}

protocol::StageProgress ShardRestore::advance(Stage stage) {
  if (stage != stage_) begin(stage);
  if (!is_stage_done_ && shard_.work_a_while([&] { return step(); })) {
    stream_.reset();
    if (stage == Stage::kConfirm) complete();
    is_stage_done_ = true;
  }
  return {is_stage_done_, steps_, protocol::encode(shard_.tables.version())};
}

void ShardRestore::begin(Stage stage) {
  const bool may_be_next =
      stage <= Stage::kLoadRows || static_cast<int>(stage) == static_cast<int>(stage_) + 1;
  require(is_stage_done_ && stage > stage_ && stage <= Stage::kConfirm && may_be_next,
          "a restore's stages are out of order");
  stage_ = stage;
  is_stage_done_ = false;
  if (stage == Stage::kConfirm) return;
  if (stage == Stage::kLoadVariables) {
    for (const auto& [id, part] : shard_.variables.parts()) {
      if (checkpoint_.manifest().variables.contains(part.spec().name)) part_ids_.push_back(id);
    }
    return;
  }
  stream_ = std::make_unique<checkpoint::PartStream>(
      stage == Stage::kCheckVariables ? variable_parts() : row_parts(),
      BufferPool(shard_.device.staging_memory()));
  if (stage == Stage::kLoadRows) reset_tables();
}

void ShardRestore::reset_tables() {
  Shard& tables = shard_.tables;
  for (auto [name, table] : tables_) {
    if (shard_.site.index != 0) table.stats.skipped_rows = 0;
    tables.reset(table, checkpoint_.path());
  }
  // An index that starts at its full size never needs room for two.
  for (const auto& [name, table] : tables_) {
    try {
      tables.keeper().reserve(tables.find(table.spec.id()), expected_rows(name));
    } catch (const OutOfMemory& error) {
      log_debug(error.what());  // The estimate is generous, so the rows may fit yet.
    }
  }
}

bool ShardRestore::step() {
  ++steps_;
  if (stage_ == Stage::kLoadVariables) {
    if (part_ids_.empty()) return false;
    variables_.load(shard_.variables.find(part_ids_.front()));
    part_ids_.pop_front();
    return true;
  }
  if (stream_ == nullptr || stream_->has_ended()) return false;
  for (const auto& [piece, records] : stream_->next()) {
    if (stage_ == Stage::kLoadRows) load(piece.name, records);
  }
  return true;
}

void ShardRestore::load(const std::string& table, Records records) {
  const checkpoint::SavedTable& saved = tables_.at(table);
  if (!saved.has_optimizer) records.state = {};
  if (!variables_.with_optimizer) records.usage = {};  // Its steps start again too.
  if (map_.count > 1) {
    records = records.keep_if([&](Key key) { return map_.shard_of(key) == shard_.site.index; });
  }
  const std::uint32_t number = shard_.tables.find(saved.spec.id());
  records.for_each_chunk([&](const Records& chunk) { shard_.tables.keeper().load(number, chunk); });
}

void ShardRestore::complete() {
  shard_.variables.saved().add(variables_);
  if (sets_version_) shard_.tables.set_version(checkpoint_.manifest().version);
  is_complete_ = true;
}

void ShardRestore::give_up() {
  stream_.reset();
  if (!is_loading()) return;
  for (const auto& [name, table] : tables_) shard_.tables.abandon(table.spec.id());
}

}  // namespace hotrow
