#include "host/shard/checkpoints/shard_restore.h"

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow {

using checkpoint::PartKind;
using protocol::Stage;

namespace {

std::uint64_t least_bytes(const TableSpec& spec, std::uint64_t rows) {
  const RecordFormat format = record_format(spec);
  return rows * (format.stride * sizeof(float) + (format.keeps_usage ? sizeof(Usage) : 0)) +
         IndexLoad::of(format.keeps_usage).buckets_needed(rows) * sizeof(Bucket);
}

// A table's sightings go along with it.
std::set<std::string> chosen_tables(const checkpoint::Checkpoint& checkpoint,
                                    const std::optional<std::vector<std::string>>& wanted) {
  std::vector<std::string> all;
  for (const auto& [name, table] : checkpoint.manifest().tables) {
    if (!wanted || !name.ends_with(kSightingsSuffix)) all.push_back(name);
  }
  std::set<std::string> chosen;
  for (const std::string& name : wanted.value_or(all)) {
    require(std::ranges::binary_search(all, name), "checkpoint {} has no table '{}'; {}",
            checkpoint.path(), name, list_of_tables(all));
    chosen.insert({name, name + kSightingsSuffix});
  }
  return chosen;
}

}  // namespace

ShardRestore::ShardRestore(ShardContents shard, checkpoint::Checkpoint checkpoint,
                           const protocol::BeginRestore& request)
    : shard_(shard),
      checkpoint_(std::move(checkpoint)),
      map_{shard.site.count, request.sharding},
      sets_version_(request.version),
      variables_{std::make_shared<checkpoint::ChainEntry>(checkpoint_.own()),
                 request.optimizer_state} {
  const checkpoint::Manifest& manifest = checkpoint_.manifest();
  for (const auto& [name, variable] : manifest.variables) {
    if (request.variables) variable_names_.insert(name);
  }
  const std::set<std::string> chosen = chosen_tables(checkpoint_, request.tables);
  for (const auto& [name, table] : manifest.tables) {
    if (!chosen.contains(name)) continue;
    tables_[name] = request.optimizer_state ? table : weights_of(table);
    shard.tables.require_fit(tables_[name], checkpoint_.path());
  }
  for (const checkpoint::SavedTable& held : shard.tables.list()) {
    replaces_rows_ |= tables_.contains(held.spec.name) && held.stats != TableStats{};
  }
  for (const auto& [serial, spec] : shard.variables.directory().whole()) {
    if (variable_names_.contains(spec.name))
      require_fit(variables_.variable(spec.name), spec, checkpoint_.path());
  }
  plan_room();
}

protocol::RestorePlan ShardRestore::plan() const {
  protocol::RestorePlan plan{checkpoint_.manifest().id, info_of(checkpoint_.own()), replaces_rows_};
  for (const auto& [name, loaded] : tables_) {
    const checkpoint::SavedTable& table = checkpoint_.manifest().tables.at(name);
    const TableSpec spec = shard_.tables.spec_after_reset(loaded);
    plan.tables.push_back(
        {spec.id(), least_bytes(spec, table.stats.rows), table.had_home && may_have_home(spec)});
  }
  return plan;
}

bool ShardRestore::loads_everything() const {
  const checkpoint::Manifest& manifest = checkpoint_.manifest();
  return tables_.size() == manifest.tables.size() &&
         variable_names_.size() == manifest.variables.size();
}

void ShardRestore::place(protocol::Homes homes) {
  require(stage_ < Stage::kLoadRows, "a restore's stages are out of order");
  for (const auto& [table, home] : homes) require(home < map_.count, "there is no shard {}", home);
  homes_ = std::move(homes);
  row_limits_.clear();
  plan_room();
}

std::uint32_t ShardRestore::home_of(const std::string& table) const {
  const auto saved = tables_.find(table);
  const auto found = saved == tables_.end() ? homes_.end() : homes_.find(saved->second.spec.id());
  return found == homes_.end() ? kNoHome : found->second;
}

std::vector<checkpoint::PartRef> ShardRestore::variable_parts() const {
  std::vector<checkpoint::PartRef> parts;
  if (variable_names_.empty()) return parts;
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
  const auto is_at_home = [&](const checkpoint::Piece& piece) {
    return home_of(piece.name) == shard_.site.index;
  };
  const auto is_chosen = [&](const checkpoint::Piece& piece) {
    return tables_.contains(piece.name);
  };
  std::vector<checkpoint::PartRef> parts;
  for (const checkpoint::ChainEntry& link : checkpoint_.chain()) {
    for (const PartKind kind : {PartKind::kRemovals, PartKind::kRows}) {
      for (const checkpoint::Part& part : link.manifest.parts) {
        if (part.kind == kind && std::ranges::any_of(part.pieces, is_chosen) &&
            (checkpoint::may_share_keys(link.manifest.shards, part.shard, map_,
                                        shard_.site.index) ||
             std::ranges::any_of(part.pieces, is_at_home))) {
          parts.push_back({&link, &part});
        }
      }
    }
  }
  return parts;
}

// Estimates the most rows that this shard will hold of the table during the restore.
std::uint64_t ShardRestore::expected_rows(const std::string& table) const {
  const checkpoint::Manifest& full = checkpoint_.chain().front().manifest;
  const std::uint32_t home = home_of(table);
  std::uint64_t rows = 0;
  if (home == kNoHome && map_.sharding == Sharding::kModulo &&
      full.shards == map_) {  // which may be far from even
    for (const checkpoint::Part& part : full.parts) {
      if (part.kind != PartKind::kRows || part.shard != shard_.site.index) continue;
      for (const checkpoint::Piece& piece : part.pieces)
        rows += piece.name == table ? piece.count : 0;
    }
    return rows;
  }
  for (const checkpoint::ChainEntry& link : checkpoint_.chain()) {
    const auto found = link.manifest.tables.find(table);
    if (found != link.manifest.tables.end()) rows = std::max(rows, found->second.stats.rows);
  }
  if (home != kNoHome) return home == shard_.site.index ? rows : 0;
  return fullest_part(rows, map_.count);
}

std::size_t ShardRestore::row_limit(const std::string& table) const {
  const auto found = row_limits_.find(table);
  return found == row_limits_.end() ? kNoRowLimit : found->second;
}

// Only what surely cannot fit is refused or cut down here.
void ShardRestore::plan_room() {
  const std::size_t limit = shard_.tables.store().memory_limit();
  if (limit == 0) return;
  struct Evicting {
    std::string name;
    std::uint64_t rows;
  };
  std::multimap<std::uint64_t, Evicting> by_bytes;
  std::uint64_t fixed = 0;
  std::uint64_t total = 0;
  for (const auto& [name, table] : tables_) {
    const std::uint32_t holders = home_of(name) == kNoHome ? map_.count : 1;
    const std::uint64_t rows = std::min(table.stats.rows / holders, expected_rows(name));
    const TableSpec spec = shard_.tables.spec_after_reset(table);
    const std::uint64_t bytes = least_bytes(spec, rows);
    total += bytes;
    if (spec.policy.eviction == Eviction::kNone) {
      fixed += bytes;
    } else {
      by_bytes.emplace(bytes, Evicting{name, rows});
    }
  }
  if (fixed > limit) {
    throw OutOfMemory(
        fmt::format("its share of checkpoint {} takes {} bytes or more, and its memory limit is {}",
                    checkpoint_.path(), fixed, limit));
  }
  if (total <= limit - limit / 16) return;
  // The largest tables are cut to one size. A third stays free, for scratch and to grow into.
  std::uint64_t left = (limit - fixed) / 3 * 2;
  std::size_t tables = by_bytes.size();
  for (const auto& [bytes, table] : by_bytes) {
    const std::uint64_t given = std::min(bytes, left / tables--);
    left -= given;
    if (given < bytes) row_limits_[table.name] = 1 + given / ceil_div(bytes, table.rows + 1);
  }
}

protocol::StageProgress ShardRestore::advance(Stage stage, const Turn& turn) {
  if (stage != stage_) begin(stage);
  if (!is_stage_done_ && turn.work([&] { return step(); })) {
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
      if (variable_names_.contains(part.spec().name)) part_ids_.push_back(id);
    }
    std::ranges::sort(part_ids_, {}, [&](std::uint64_t id) {
      return shard_.variables.saved().load_order(variables_, shard_.variables.find(id));
    });
    return;
  }
  stream_ = std::make_unique<checkpoint::PartStream>(
      stage == Stage::kCheckVariables ? variable_parts() : row_parts(),
      BufferPool(shard_.device.staging_memory()));
  if (stage == Stage::kLoadRows) reset_tables();
}

void ShardRestore::reset_tables() {
  TableCatalog& tables = shard_.tables;
  for (auto [name, table] : tables_) {
    if (shard_.site.index != 0) table.stats.skipped_rows = 0;
    tables.reset(table, checkpoint_.path());
    const bool has_rows = table.stats.rows != 0;
    shard_.directory.note_restored(table.spec.id(), home_of(name), has_rows);
    shard_.whole_tables.note_restored(table.spec.id(), home_of(name) == shard_.site.index,
                                      has_rows);
  }
  // An index that starts at its full size never needs room for two. With a host tier the tables
  // grow in turns, so that each gets its share of the GPU.
  const bool is_tiered = &tables.store().budget() != &tables.store().row_budget();
  const std::size_t turns = is_tiered ? 16 : 1;
  for (std::size_t turn = 1; turn <= turns; ++turn) {
    for (const auto& [name, table] : tables_) {
      const std::size_t all = expected_rows(name);
      const std::size_t rows = row_limit(name) < all ? row_limit(name) * 9 / 8 : all;
      try {
        tables.enforcer().reserve(tables.find(table.spec.id()), rows * turn / turns,
                                  Reservation::kExact);
      } catch (const OutOfMemory& error) {
        log_debug(error.what());  // The estimate is generous, so the rows may fit yet.
      }
    }
  }
}

bool ShardRestore::step() {
  ++steps_;
  if (stage_ == Stage::kLoadVariables) {
    if (part_ids_.empty()) return false;
    shard_.variables.saved().load(variables_, shard_.variables.find(part_ids_.front()));
    part_ids_.pop_front();
    return true;
  }
  if (stream_ == nullptr || stream_->has_ended()) return false;
  for (const auto& [piece, records] : stream_->next()) {
    if (stage_ == Stage::kLoadRows && tables_.contains(piece.name)) load(piece.name, records);
  }
  return true;
}

void ShardRestore::load(const std::string& table, Records records) {
  const checkpoint::SavedTable& saved = tables_.at(table);
  if (!saved.has_optimizer) records.state = {};
  if (!variables_.with_optimizer) records.usage = {};  // The table's steps start again too.
  if (map_.count > 1) {
    const std::uint32_t home = home_of(table);
    records =
        records.keep_if([&](Key key) { return map_.shard_of(key, home) == shard_.site.index; });
  }
  const std::uint32_t number = shard_.tables.find(saved.spec.id());
  records.for_each_chunk([&](const Records& chunk) {
    shard_.tables.enforcer().load(number, chunk, row_limit(table));
  });
}

void ShardRestore::complete() {
  if (!variable_names_.empty()) shard_.variables.saved().add(variables_);
  shard_.variables.saved().close_files();
  if (sets_version_) shard_.tables.set_version(checkpoint_.manifest().version);
}

void ShardRestore::give_up(HalfLoaded& half_loaded, bool has_lost_nothing) {
  stream_.reset();
  if (!is_loading()) return;
  const bool has_reached_variables = stage_ > Stage::kLoadRows;
  if (has_reached_variables) {
    for (const std::string& name : variable_names_)
      half_loaded.add(variable_title(name), checkpoint_.path());
  }
  for (const auto& [name, table] : tables_) {
    // Sightings are cleared with their table.
    if ((has_reached_variables || !has_lost_nothing) && !name.ends_with(kSightingsSuffix))
      half_loaded.add(table.spec.title(), checkpoint_.path());
  }
  for (const auto& [name, table] : tables_) shard_.tables.abandon(table.spec.id());
}

void ShardRestore::repair(HalfLoaded& half_loaded) const {
  for (const auto& [name, table] : tables_) half_loaded.remove(table.spec.title());
  for (const std::string& name : variable_names_) half_loaded.remove(variable_title(name));
}

}  // namespace hotrow
