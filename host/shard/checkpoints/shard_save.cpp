#include "host/shard/checkpoints/shard_save.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {
namespace {

using checkpoint::PartRef;

// A save that is ahead of its files waits this long at a time, and so can end its turn.
constexpr std::chrono::microseconds kWriterWait{200};
// Rows may change between a save's turns, so even a range with no changes so far is bounded.
constexpr std::uint64_t kMostWidening = 64;

checkpoint::Folder planned_folder(const checkpoint::Storage& storage, const std::string& path) {
  std::optional<checkpoint::Folder> folder = storage.find(storage.resolve(path));
  require(folder.has_value(),
          "it cannot see {}, which shard 0 made: servers must share their data folder", path);
  return *std::move(folder);  // NOLINT(*-unchecked-optional-access)
}

checkpoint::SavedVariable saved_form(const VariableSpec& spec) {
  return {spec.dtype, spec.shape, spec.is_trainable ? std::optional(spec.optimizer) : std::nullopt};
}

std::vector<PartRef> files_of(const checkpoint::ChainEntry& link, const std::string& variable) {
  std::vector<PartRef> files;
  for (const checkpoint::Part& part : link.manifest.parts) {
    if (part.kind == checkpoint::PartKind::kVariables &&
        std::ranges::count(part.pieces, variable, &checkpoint::Piece::name) != 0) {
      link.open(part);
      files.push_back({&link, &part});
    }
  }
  return files;
}

}  // namespace

bool Baseline::can_be_built_on(std::uint64_t id, TableCatalog& catalog) const {
  return id == checkpoint_id && std::ranges::all_of(tables, [&](const auto& entry) {
           const auto& [name, table] = entry;
           return catalog.find_named(name) == table.number &&
                  catalog.store().tracks_changes(table.number);
         });
}

ShardSave::ShardSave(ShardContents shard, Baseline& baseline, std::uint64_t id,
                     const protocol::BeginSave& request)
    : shard_(shard),
      baseline_(baseline),
      is_next_baseline_(request.plan.tracks_changes),
      keeps_variables_apart_(request.plan.keeps_variables_apart),
      changes_before_(shard.tables.changes()),
      manifest_{.id = id,
                .version = shard.tables.version(),
                .shards = {shard.site.count, request.sharding}},
      pool_(shard.device.staging_memory()),
      writer_(planned_folder(shard.site.storage, request.plan.path), manifest_, shard.site.index) {
  if (request.plan.parent_id != 0) parent_tables_ = std::move(baseline.tables);
  baseline = {};
  for (const protocol::Declare& table : request.plan.tables) shard.tables.catch_up_with(table);
  for (checkpoint::SavedTable table : shard.tables.list()) {
    table.stats.rows = 0;  // They are counted as they are seen.
    table.had_home = shard.whole_tables.holds(table.spec.id());
    manifest_.tables[tables_.emplace_back(table.spec.name)] = table;
  }
  list_variables(request.plan.variables);
  if (shard.site.index == 0) list_undeclared_variables();
}

void ShardSave::list_variables(const std::vector<std::uint64_t>& serials) {
  const std::set wanted(serials.begin(), serials.end());
  // Shard 0 lists them all, so that a part that is missing anywhere fails the commit.
  for (const auto& [serial, spec] : shard_.variables.directory().whole()) {
    if (wanted.contains(serial)) manifest_.variables[spec.name] = saved_form(spec);
  }
  for (const auto& [id, part] : shard_.variables.parts()) {
    if (!wanted.contains(part.serial())) continue;
    manifest_.variables[part.spec().name] = saved_form(part.spec());
    part_ids_.push_back(id);
  }
  // Variables with like names are likely to be declared together, so they share their files.
  std::ranges::sort(part_ids_, {}, [&](std::uint64_t id) {
    const StoredPart& part = shard_.variables.find(id);
    return std::pair(std::string_view(part.spec().name), part.first_element());
  });
}

// Variables that were restored but never declared are copied to the new checkpoint.
void ShardSave::list_undeclared_variables() {
  std::vector<std::string> lost;
  std::string cause;
  for (const auto& [name, source] : shard_.variables.saved().sources()) {
    if (manifest_.variables.contains(name)) continue;
    try {
      for (const PartRef file : files_of(*source.link, name)) {
        if (std::ranges::count(undeclared_files_, file.part, &PartRef::part) == 0)
          undeclared_files_.push_back(file);
      }
      manifest_.variables[name] = source.variable(name);
      undeclared_[name] = source;
    } catch (const DataLoss& error) {
      lost.push_back(name);
      cause = error.what();
    }
  }
  if (lost.empty()) return;
  // Only this save fails, or nothing could ever be saved again.
  for (const std::string& name : lost) shard_.variables.saved().forget(name);
  throw DataLoss(
      fmt::format("variables {} were restored but never declared, and {}; restore them again, or "
                  "save again to go on without them",
                  lost, cause));
}

void ShardSave::attach(const protocol::Attach& request, const Buffer& payload) {
  if (request.sequence <= last_attach_) return;
  require(!is_copied_ && !payload.on_gpu(), "a save's attachments are out of place");
  last_attach_ = request.sequence;
  std::size_t offset = 0;
  for (const auto& [name, dtype, shape, first, count] : request.pieces) {
    require(count <= payload.size() - offset, "a message is malformed: it lacks bytes of '{}'",
            name);
    manifest_.attachments[name] = checkpoint::saved_attachment(name, dtype, shape);
    if (count != 0) writer_.add_bytes({name, count, first}, payload.slice(offset, count));
    offset += count;
  }
}

protocol::StageProgress ShardSave::copy(const Turn& turn) {
  const auto step = [&] {
    return !writer_.wait_for_room(kWriterWait) || copy_next() || !writer_.flush(kWriterWait);
  };
  if (!is_copied_ && turn.work(step)) {
    pool_.trim();
    if (is_next_baseline_) baseline_.checkpoint_id = manifest_.id;
    is_copied_ = true;
  }
  return {is_copied_, chunks_};
}

protocol::StageProgress ShardSave::sync() const {
  require(is_copied_, "a save's stages are out of order");
  const std::size_t unsynced = writer_.unsynced();
  return {unsynced == 0, unsynced, unsynced == 0 ? to_json(manifest_) : ""};
}

const checkpoint::Manifest& ShardSave::finish() {
  while (!copy(Turn(kMaxTimeout)).is_done) {
  }
  writer_.wait_until_synced();
  return manifest_;
}

bool ShardSave::copy_next() {
  if (!part_ids_.empty()) {
    copy_part(shard_.variables.find(part_ids_.front()));
    part_ids_.pop_front();
    if (keeps_variables_apart_) writer_.close_parts();
  } else if (!undeclared_files_.empty()) {
    carry_over(undeclared_files_.front());
    undeclared_files_.pop_front();
  } else if (!tables_.empty()) {
    checkpoint::SavedTable& saved = manifest_.tables.at(tables_.front());
    // Copies from a move get files of their own, which a commit with no client can leave out.
    const bool is_apart = shard_.whole_tables.has_taken_rows(saved.spec.id());
    if (is_apart && cursor_ == 0) writer_.close_parts();
    copy_chunk(saved);
    if (is_apart && cursor_ == 0) writer_.close_parts();
    if (cursor_ == 0) tables_.pop_front();
  } else {
    return false;
  }
  ++chunks_;
  return true;
}

void ShardSave::copy_chunk(checkpoint::SavedTable& saved) {
  TableCatalog& tables = shard_.tables;
  TableStore& store = tables.store();
  const std::string& name = saved.spec.name;
  const std::uint32_t number = tables.find(saved.spec.id());
  require(tables.spec(number).optimizer.kind == saved.spec.optimizer.kind &&
              tables.spec(number).policy == saved.spec.policy,
          "table '{}' was being declared during the save", name);
  const auto home = homes_.find(saved.spec.id());
  const bool is_elsewhere = home != homes_.end() && home->second != shard_.site.index;
  if (is_elsewhere && store.stats(number).rows != 0) {
    is_next_baseline_ = false;  // The copies may become this shard's rows, though none is saved.
    return;
  }
  if (parent_tables_.contains(name)) {
    copy_changes(saved, number);
  } else {
    if (cursor_ == 0) store.track_changes(number, is_next_baseline_);
    const HashRange range = tables.chunk_at(number, cursor_);
    const Records records = store.tracks_changes(number)
                                ? store.take_changes(number, range, RowChoice::kAll, pool_).rows
                                : store.scan(number, range, pool_);
    saved.stats.rows += records.size();
    add_records(saved.spec, records);
    cursor_ = range.last + 1;
  }
  baseline_.tables.try_emplace(name, Baseline::Table{number}).first->second.rows = saved.stats.rows;
}

void ShardSave::copy_changes(checkpoint::SavedTable& saved, std::uint32_t number) {
  TableStore& store = shard_.tables.store();
  const Baseline::Table& parent = parent_tables_.at(saved.spec.name);
  if (number != parent.number || !store.tracks_changes(number))
    throw Unavailable(saved.spec.title() + " was replaced during the save; save again");
  if (cursor_ == 0) {
    saved.stats.rows = parent.rows;
    widening_ = 1;
  }
  const HashRange range = shard_.tables.chunk_at(number, cursor_, widening_ * kRecordChunkBytes);
  const auto [rows, added, removed] = store.take_changes(number, range, RowChoice::kChanged, pool_);
  saved.stats.rows += added - removed.size();
  const Records keys{allocate_host(removed.size() * sizeof(Key))};
  std::ranges::copy(removed, keys.keys.as<Key>());
  add_records(saved.spec, rows);
  add_records(saved.spec, keys);
  cursor_ = range.last + 1;
  // Changes are spread evenly over the hashes, so this range shows how wide the next can be.
  widening_ = std::clamp<std::uint64_t>(widening_ * kRecordChunkBytes / 2 / (rows.bytes() + 1), 1,
                                        kMostWidening);
}

// A checkpoint is laid out as if no table had a home, so any number of servers can open it.
void ShardSave::add_records(const TableSpec& table, const Records& records) {
  if (!shard_.whole_tables.has_ever_held(table.id()))
    return writer_.add_records(table.name, records, shard_.site.index);
  const std::vector<Records> shares = records.by_shard(manifest_.shards, BufferPool());
  for (std::uint32_t owner = 0; owner < shares.size(); ++owner)
    writer_.add_records(table.name, shares[owner], owner);
}

void ShardSave::copy_part(const StoredPart& part) {
  const std::string& name = part.spec().name;
  checkpoint::SavedVariable& saved = manifest_.variables.at(name);
  saved.steps = std::max(saved.steps, part.steps());
  saved.skipped_rows += part.skipped_rows();
  const std::uint64_t most = writer_.max_elements(name);
  for (std::uint64_t first = part.first_element(); first < part.end_element(); first += most) {
    const std::uint64_t count = std::min(most, part.end_element() - first);
    writer_.add_elements({name, count, first}, part.copy_out(first, count, pool_));
  }
}

void ShardSave::carry_over(const PartRef& source) {
  for (const auto& [piece, records] : read_part(source, pool_)) {
    const auto wanted = undeclared_.find(piece.name);
    if (wanted == undeclared_.end() || wanted->second.link.get() != source.link) continue;
    writer_.add_elements(piece, records);
  }
}

}  // namespace hotrow
