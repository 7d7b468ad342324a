#include "host/shard/checkpoints/last_save.h"

#include <fmt/ranges.h>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/checkpoint/commit.h"
#include "host/checkpoint/series.h"
#include "host/checkpoint/shares.h"
#include "host/shard/checkpoints/shard_save.h"

namespace hotrow {
namespace {

constexpr const char* kSeriesName = "unsaved";

// Only shard 0 knows which variables are whole. Any other saves all that it has parts of.
std::vector<std::uint64_t> variables_to_save(ShardContents shard) {
  std::vector<std::uint64_t> serials;
  for (const auto& [serial, spec] : shard.variables.directory().whole()) serials.push_back(serial);
  if (shard.site.index == 0) return serials;
  for (const auto& [id, part] : shard.variables.parts()) serials.push_back(part.serial());
  return serials;
}

checkpoint::Manifest write_parts(ShardContents shard, std::uint64_t id,
                                 const protocol::BeginSave& request) {
  Baseline none;
  std::optional<ShardSave> save;
  try {
    save.emplace(shard, none, id, request);
  } catch (const DataLoss& error) {
    log_warning(error.what());  // Variables that are gone already must not take the rows with them.
    save.emplace(shard, none, id, request);
  }
  return save->finish();
}

}  // namespace

bool is_last_save(const checkpoint::Storage& storage, const checkpoint::Path& checkpoint) {
  const checkpoint::Path series = checkpoint.parent_path();
  return series.filename() == kSeriesName && storage.contains(series) &&
         series == storage.resolve(kSeriesName);
}

void save_share(ShardContents shard, const LastSave& save) {
  const checkpoint::Storage& storage = shard.site.storage;
  const checkpoint::Path series = storage.resolve(kSeriesName);
  log_info("writing the rows that no checkpoint holds to " + series.string());
  const checkpoint::Folder folder = prepare_shares(storage, series, save.id);
  const protocol::BeginSave request{{.path = folder.path(),
                                     .variables = variables_to_save(shard),
                                     .keeps_variables_apart = shard.site.index != 0},
                                    save.sharding};
  checkpoint::Manifest share = write_parts(shard, save.id, request);
  share.metadata = save.metadata;
  add_share(storage, folder, shard.site.index, share);
  const std::vector<std::uint32_t> missing = commit_shares(storage, folder.path());
  if (!missing.empty()) {
    return log_info(fmt::format("--restore {} opens them once shard {} has stopped too",
                                series.string(), fmt::join(missing, ", ")));
  }
  log_info(fmt::format("--restore {} opens them", series.string()));
  try {
    if (save.replaced) remove_checkpoint(storage, *save.replaced);
  } catch (const IoError& error) {
    log_debug(error.what());  // Another shard is removing it too.
  }
}

checkpoint::Checkpoint open_to_serve(const checkpoint::Storage& storage, const std::string& path) {
  checkpoint::Path series = storage.resolve(path);
  if (list_checkpoints(storage, series, 1).committed.empty() && storage.find(series / kSeriesName))
    series /= kSeriesName;
  commit_all_shares(storage, series);
  // Each such save replaces the one that its servers started from, so several mean unrelated jobs.
  const std::vector<std::string> found = list_checkpoints(storage, series).committed;
  require(series.filename() != kSeriesName || found.size() <= 1,
          "several runs have left their rows in {}: give --restore one of {}, or remove the others",
          series.string(), fmt::join(found, ", "));
  return open_newest(storage, series);
}

}  // namespace hotrow
