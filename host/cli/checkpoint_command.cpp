#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/text.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/series.h"
#include "host/checkpoint/verifier.h"
#include "host/cli/commands.h"
#include "host/cli/report.h"
#include "host/train/scoring/network_description.h"

namespace hotrow::cli {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Storage;

// Throws unless there is a checkpoint.
checkpoint::Listing list_committed(const std::string& path) {
  const Storage storage = Storage::anywhere();
  checkpoint::Listing listing = list_checkpoints(storage, storage.resolve(path));
  newest_of(listing, path);
  for (const std::string& folder : listing.unfinished)
    log_warning(checkpoint::describe_unfinished(folder));
  return listing;
}

std::string describe_contents(const checkpoint::Manifest& manifest) {
  std::uint64_t rows = 0;
  for (const auto& [name, table] : manifest.tables) rows += table.stats.rows;
  return fmt::format("{} table(s) with {} rows, and {} variable(s)", manifest.tables.size(), rows,
                     manifest.variables.size());
}

std::string describe_checkpoint(const Checkpoint& opened) {
  const checkpoint::Manifest& manifest = opened.manifest();
  std::string text = fmt::format(
      "path      {}\nstep      {}\nholds     {}\nfiles     {} in {} part(s), from {} "
      "shard(s)\nparent    {}",
      printable(opened.path()), manifest.step, describe_contents(manifest),
      describe_bytes(manifest.bytes()), manifest.parts.size(), manifest.shards.count,
      manifest.parent ? printable(manifest.parent->folder) : "none");
  for (const auto& [name, table] : manifest.tables) {
    text += fmt::format("\ntable     {}: {} rows of dim {}, {} steps of {}", printable(name),
                        table.stats.rows, table.spec.dim, table.stats.steps,
                        table.has_optimizer ? describe(table.spec.optimizer) : "no optimizer");
    text += describe_policy(table.spec.policy);
  }
  for (const auto& [name, variable] : manifest.variables) {
    text += fmt::format("\nvariable  {}: {}", printable(name),
                        describe(variable.dtype, variable.shape));
    if (variable.optimizer)
      text += fmt::format(", {} steps of {}", variable.steps, describe(*variable.optimizer));
  }
  for (const auto& [name, attachment] : manifest.attachments) {
    text += fmt::format("\nattached  {}: {}{}", printable(name), name_of(attachment.type),
                        attachment.shape);
  }
  constexpr std::size_t kLongestShown = 400;
  for (const auto& [key, value] : manifest.metadata) {
    text += fmt::format(
        "\nmetadata  {}: {}", printable(key),
        value.size() <= kLongestShown ? printable(value) : fmt::format("({} bytes)", value.size()));
  }
  return text;
}

int inspect(const CheckpointArguments& arguments) {
  const std::vector<std::string> committed = list_committed(arguments.source).committed;
  const Checkpoint newest(Storage::anywhere(), committed.front());
  const std::vector<std::string> older(committed.begin() + 1, committed.end());
  if (arguments.json) {
    Json json{{"path", newest.path()}, {"bytes", newest.manifest().bytes()}, {"older", older}};
    json.update(Json::parse(to_json(newest.manifest())));
    json.erase("checksum");
    print_line(json_line(json));
    return kSucceeded;
  }
  print_line(describe_checkpoint(newest));
  for (const std::string& path : older) print_line("older     " + printable(path));
  return kSucceeded;
}

// A checkpoint can seem damaged only because a running job has removed it meanwhile.
bool still_lists(const std::string& source, const std::string& path) {
  const Storage storage = Storage::anywhere();
  return std::ranges::count(list_checkpoints(storage, storage.resolve(source)).committed, path) !=
         0;
}

int verify(const CheckpointArguments& arguments) {
  checkpoint::Verifier verifier(Storage::anywhere());
  auto results = Json::array();
  bool all_are_whole = true;
  for (const std::string& path : list_committed(arguments.source).committed) {
    const std::vector<std::string> damage = verifier.find_damage(path);
    if (!damage.empty() && !still_lists(arguments.source, path)) continue;
    all_are_whole &= damage.empty();
    results.push_back({{"path", path}, {"whole", damage.empty()}, {"damage", damage}});
    if (arguments.json) continue;
    print_line((damage.empty() ? "whole     " : "damaged   ") + printable(path));
    for (const std::string& problem : damage) print_line("          " + printable(problem));
  }
  if (arguments.json) print_line(json_line({{"whole", all_are_whole}, {"checkpoints", results}}));
  return all_are_whole ? kSucceeded : kFailed;
}

}  // namespace

int run(const CheckpointArguments& arguments) {
  using enum CheckpointArguments::Action;
  if (arguments.action == kInspect) return inspect(arguments);
  if (arguments.action == kVerify) return verify(arguments);
  if (arguments.action == kExport) {
    const Checkpoint source = open_newest(Storage::anywhere(), arguments.source);
    const std::string path =
        export_weights(source, arguments.destination,
                       {arguments.dtype, train::describe_network(info_of(source.own()))});
    print_line(printable(fmt::format("exported {} to {}", source.path(), path)));
  } else {
    const Checkpoint made = checkpoint::import_weights(arguments.source, arguments.destination,
                                                       {arguments.table, arguments.keys});
    print_line(fmt::format("imported {} to {}", describe_contents(made.manifest()),
                           printable(made.path())));
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
