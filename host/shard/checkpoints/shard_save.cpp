#include "host/shard/checkpoints/shard_save.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {
namespace {

using checkpoint::PartRef;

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

ShardSave::ShardSave(ShardContents shard, Baseline& baseline, std::uint64_t id,
                     const protocol::BeginSave& request)
    : shard_(shard),
      baseline_(baseline),
      remembers_rows_(request.plan.remembers_rows),
      keeps_variables_apart_(request.plan.keeps_variables_apart),
      changes_before_(shard.tables.changes()),
      manifest_{.id = id,
                .version = shard.tables.version(),
                .shards = {shard.site.count, request.sharding}},
      pool_(shard.device.staging_memory()),
      writer_(planned_folder(shard.site.storage, request.plan.path), manifest_, shard.site.index) {
  const std::uint64_t parent = request.plan.parent_id;
  require(parent == 0 || parent == baseline.checkpoint_id,
          "it does not know what has changed since the last checkpoint; save again");
  if (parent == 0) baseline.tables.clear();
  baseline.checkpoint_id = 0;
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

protocol::StageProgress ShardSave::copy(const Deadline& turn) {
  if (!is_copied_ && work_until(turn, [&] { return copy_next(); })) {
    writer_.flush();
    pool_.trim();
    if (remembers_rows_) baseline_.checkpoint_id = manifest_.id;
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
  while (!copy(Deadline(kMaxTimeout)).is_done) {
  }
  writer_.wait_until_synced();
  return manifest_;
}

bool ShardSave::copy_next() {
  ++chunks_;
  if (!part_ids_.empty()) {
    copy_part(shard_.variables.find(part_ids_.front()));
    part_ids_.pop_front();
    if (keeps_variables_apart_) writer_.flush();
  } else if (!undeclared_files_.empty()) {
    carry_over(undeclared_files_.front());
    undeclared_files_.pop_front();
  } else if (!tables_.empty()) {
    // Copies from a move get files of their own, which a commit with no client can leave out.
    const bool is_apart =
        shard_.whole_tables.has_taken_rows(manifest_.tables.at(tables_.front()).spec.id());
    if (is_apart && cursor_ == 0) writer_.flush();
    copy_chunk(tables_.front());
    if (is_apart && cursor_ == 0) writer_.flush();
    if (cursor_ == 0) tables_.pop_front();
  } else {
    return false;
  }
  return true;
}

void ShardSave::copy_chunk(const std::string& table) {
  checkpoint::SavedTable& saved = manifest_.tables.at(table);
  TableCatalog& tables = shard_.tables;
  const std::uint32_t number = tables.find(saved.spec.id());
  require(tables.spec(number).optimizer.kind == saved.spec.optimizer.kind &&
              tables.spec(number).policy == saved.spec.policy,
          "table '{}' was being declared during the save", table);
  const HashRange range = tables.chunk_at(number, cursor_);
  const auto home = homes_.find(saved.spec.id());
  const bool is_elsewhere = home != homes_.end() && home->second != shard_.site.index;
  const Records records = is_elsewhere ? Records() : tables.store().scan(number, range, pool_);
  saved.stats.rows += records.size();
  cursor_ = range.last + 1;
  if (!remembers_rows_) return add_records(saved.spec, records);
  checkpoint::RowHistory& history =
      baseline_.tables.try_emplace(table, tables.salt()).first->second;
  const auto [written, removed] = history.update(range.last, records);
  add_records(saved.spec, written);
  add_records(saved.spec, removed);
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
