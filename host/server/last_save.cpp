#include "host/server/last_save.h"

#include <fmt/ranges.h>

#include "host/checkpoint/series.h"
#include "host/checkpoint/shares.h"
#include "host/core/log.h"
#include "host/server/shard_save.h"

namespace hotrow {
namespace {

constexpr const char* kSeriesName = "unsaved";

// Shard 0 knows which of them are whole. Any other saves all that it has parts of.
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

void save_share(ShardContents shard, std::uint64_t id, Sharding sharding) {
  const checkpoint::Storage& storage = shard.site.storage;
  const checkpoint::Path series = storage.resolve(kSeriesName);
  log_info("writing the rows that no checkpoint holds to " + series.string());
  const checkpoint::Folder folder = prepare_shares(storage, series, id);
  const protocol::BeginSave request{{.path = folder.path(),
                                     .variables = variables_to_save(shard),
                                     .keeps_variables_apart = shard.site.index != 0},
                                    sharding};
  add_share(storage, folder, shard.site.index, write_parts(shard, id, request));
  const std::vector<std::uint32_t> missing = commit_shares(storage, folder.path());
  const std::string once =
      missing.empty() ? ""
                      : fmt::format(" once shard {} has stopped too", fmt::join(missing, ", "));
  log_info(fmt::format("--restore {} opens them{}", series.string(), once));
}

checkpoint::Checkpoint open_to_serve(const checkpoint::Storage& storage, const std::string& path) {
  checkpoint::Path series = storage.resolve(path);
  if (list_checkpoints(storage, series, 1).committed.empty() && storage.find(series / kSeriesName))
    series /= kSeriesName;
  commit_all_shares(storage, series);
  return open_newest(storage, series);
}

}  // namespace hotrow
