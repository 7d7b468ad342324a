#include <fmt/format.h>
#include <fmt/ranges.h>

#include <future>
#include <thread>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/cli/commands.h"
#include "host/cli/report.h"
#include "host/client/environment.h"
#include "host/server/monitor/status_probe.h"

namespace hotrow::cli {
namespace {

Json scaled_quantile(const Histogram& values, double share, double scale = 1) {
  const std::optional<double> bound = values.quantile(share);
  return bound ? Json(*bound * scale) : Json();
}

// Rates and quantiles cover the time between the two statuses.
Json describe_activity(const protocol::ShardStatus& before, const protocol::ShardStatus& now) {
  const auto rate = [&](std::uint64_t count) {
    return static_cast<double>(count) / (now.uptime_seconds - before.uptime_seconds);
  };
  const protocol::Activity& earlier = before.activity;
  const protocol::Activity& later = now.activity;
  Json requests;
  for (const auto& [kind, counts] : later.requests) {
    const Histogram recent = counts.seconds.since(earlier.requests.at(kind).seconds);
    requests[kind] = {{"total", counts.seconds.total()},
                      {"errors", counts.errors},
                      {"per_second", rate(recent.total())},
                      {"p50_ms", scaled_quantile(recent, 0.5, 1e3)},
                      {"p99_ms", scaled_quantile(recent, 0.99, 1e3)}};
  }
  const Histogram staleness = later.staleness.since(earlier.staleness);
  return {{"requests", requests},
          {"received_bytes_per_second", rate(later.bytes_received - earlier.bytes_received)},
          {"sent_bytes_per_second", rate(later.bytes_sent - earlier.bytes_sent)},
          {"staleness_p50", scaled_quantile(staleness, 0.5)},
          {"staleness_p99", scaled_quantile(staleness, 0.99)},
          {"refused_pushes", later.refused_pushes}};
}

// The rate covers the time since `before`, or since the start if no key was pulled meanwhile.
Json hit_rate(const protocol::ShardStatus& before, const protocol::TableStatus& table) {
  const TableOccupancy& now = table.occupancy;
  const auto found = std::ranges::find(before.tables, table.name, &protocol::TableStatus::name);
  const bool has_moved =
      found != before.tables.end() && found->occupancy.pulled_keys < now.pulled_keys;
  const TableOccupancy from = has_moved ? found->occupancy : TableOccupancy{};
  if (now.pulled_keys == 0) return {};
  return static_cast<double>(now.gpu_hits - from.gpu_hits) /
         static_cast<double>(now.pulled_keys - from.pulled_keys);
}

// The figures cover the time since `before`, or the whole job if it took no step meanwhile.
Json describe_slowest(const protocol::Activity& before, const protocol::Activity& now) {
  const auto steps_in = [](const protocol::Activity& activity) {
    std::uint64_t steps = 0;
    for (const auto& [rank, delays] : activity.delays) steps += delays.steps;
    return steps;
  };
  const bool has_moved = steps_in(now) > steps_in(before);
  const std::uint64_t steps = steps_in(now) - (has_moved ? steps_in(before) : 0);
  Json slowest;
  double most = -1;
  for (auto [rank, delays] : now.delays) {
    if (const auto earlier = before.delays.find(rank);
        has_moved && earlier != before.delays.end()) {
      delays.steps -= std::min(delays.steps, earlier->second.steps);
      delays.seconds -= earlier->second.seconds;
    }
    if (delays.steps == 0 || delays.seconds <= most) continue;
    most = delays.seconds;
    slowest = {{"rank", rank},
               {"share_of_steps", static_cast<double>(delays.steps) / static_cast<double>(steps)},
               {"ms_per_step", 1e3 * delays.seconds / static_cast<double>(steps)}};
  }
  return slowest;
}

Json describe_checkpoint(const std::optional<protocol::CheckpointStatus>& saved) {
  if (!saved) return {};
  return {{"path", saved->path}, {"step", saved->step}, {"age_seconds", saved->age_seconds}};
}

Json describe_follower(const std::optional<protocol::FollowerStatus>& follower) {
  if (!follower) return {};
  return {{"series", follower->series},
          {"checkpoint", describe_checkpoint(follower->served)},
          {"lag_seconds", follower->lag_seconds},
          {"is_between_checkpoints", follower->is_between_checkpoints},
          {"problem", follower->problem.empty() ? Json() : Json(follower->problem)}};
}

Json describe_shard(const protocol::ShardStatus& before, const protocol::ShardStatus& status) {
  Json tables = Json::array();
  for (const protocol::TableStatus& table : status.tables) {
    const auto& [name, dim, stats, occupancy, hot_keys] = table;
    Json hottest = Json::array();
    for (const auto& [key, share] : hot_keys) hottest.push_back({{"id", key}, {"share", share}});
    tables.push_back({{"name", name},
                      {"dim", dim},
                      {"rows", stats.rows},
                      {"bytes", occupancy.bytes},
                      {"steps", stats.steps},
                      {"skipped_rows", stats.skipped_rows},
                      {"rows_that_fit", occupancy.rows_that_fit},
                      {"evicted", occupancy.evicted},
                      {"expired", occupancy.expired},
                      {"unadmitted", occupancy.unadmitted},
                      {"refused_calls", occupancy.refused_calls},
                      {"host_bytes", occupancy.host_bytes},
                      {"gpu_rows", occupancy.gpu_rows},
                      {"gpu_hit_rate", hit_rate(before, table)},
                      {"hottest_ids", hottest}});
  }
  return {{"shard", status.shard},
          {"shard_count", status.shard_count},
          {"device", status.device},
          {"uptime_seconds", status.uptime_seconds},
          {"version", status.version},
          {"memory_bytes", status.memory_bytes},
          {"memory_limit", status.memory_limit},
          {"tables", tables},
          {"variable_parts", status.variable_parts},
          {"variable_skipped_rows", status.variable_skipped_rows},
          {"is_restoring", status.is_restoring},
          {"checkpoint", describe_checkpoint(status.checkpoint)},
          {"follower", describe_follower(status.follower)},
          {"slowest_worker", describe_slowest(before.activity, status.activity)},
          {"world_size", status.job.world_size},
          {"workers_connected", status.job.connected},
          {"step_waits_for", status.job.missing_from_step},
          {"barrier_waits_for", status.job.missing_from_barrier}};
}

Json examine_server(const std::string& address, const StatusArguments& arguments) {
  Json result{{"address", address}};
  try {
    const monitor::StatusProbe probe(address, arguments.timeout);
    const protocol::ShardStatus before = probe.ask();
    std::this_thread::sleep_for(arguments.interval);
    const protocol::ShardStatus now = probe.ask({.wants_hot_keys = true});
    result.update(describe_shard(before, now));
    result.update(describe_activity(before, now));
  } catch (const Error& error) {
    result["error"] = error.what();
  }
  return result;
}

std::string rounded(const Json& number, int digits = 0) {
  return number.is_null() ? "-" : fmt::format("{:.{}f}", number.get<double>(), digits);
}

std::string follower_lines(const Json& follower) {
  const Json& served = follower["checkpoint"];
  std::string text = fmt::format(
      "\n  follows     {}\n  serves      {}", printable(follower["series"].get<std::string>()),
      served.is_null() ? "no checkpoint yet"
                       : fmt::format("step {}, saved {} s ago", served["step"].dump(),
                                     rounded(served["age_seconds"])));
  if (follower["is_between_checkpoints"].get<bool>()) text += ", with some rows of the next";
  text += fmt::format("; lag {} s", rounded(follower["lag_seconds"], 1));
  if (const Json& problem = follower["problem"]; !problem.is_null())
    text += "\n  problem     " + printable(problem.get<std::string>());
  return text;
}

std::string job_lines(const Json& shard) {
  if (!shard["follower"].is_null()) return follower_lines(shard["follower"]);
  std::string text = fmt::format("\n  workers     {} connected, of a job of {}",
                                 shard["workers_connected"].dump(), shard["world_size"].dump());
  for (const auto& [field, what] :
       {std::pair("step_waits_for", "the step"), {"barrier_waits_for", "a barrier"}}) {
    if (shard[field].empty()) continue;
    text += fmt::format("; {} waits for rank {}", what,
                        fmt::join(shard[field].get<std::vector<int>>(), ", "));
  }
  if (const Json& slowest = shard["slowest_worker"]; !slowest.is_null()) {
    text +=
        fmt::format("\n  slowest     rank {}: last in {:.0f}% of steps, which costs {} ms a step",
                    slowest["rank"].dump(), 100 * slowest["share_of_steps"].get<double>(),
                    rounded(slowest["ms_per_step"], 2));
  }
  text += fmt::format("\n  staleness   p50 {}, p99 {}; {} pushes refused",
                      rounded(shard["staleness_p50"]), rounded(shard["staleness_p99"]),
                      shard["refused_pushes"].dump());
  if (const Json& saved = shard["checkpoint"]; !saved.is_null()) {
    text += fmt::format("\n  checkpoint  {}, {} s ago", printable(saved["path"].get<std::string>()),
                        rounded(saved["age_seconds"]));
  }
  if (shard["is_restoring"].get<bool>()) text += "\n  checkpoint  being restored";
  return text;
}

// Returns a line of the table's other counts that are not 0, or "" if there are none.
std::string occupancy_line(const Json& table) {
  std::vector<std::string> facts;
  for (const auto& [field, words] : {std::pair("rows_that_fit", "rows fit"),
                                     {"evicted", "evicted"},
                                     {"expired", "expired"},
                                     {"unadmitted", "unadmitted"},
                                     {"refused_calls", "calls refused"},
                                     {"gpu_rows", "rows on the GPU"}}) {
    if (table[field] != 0) facts.push_back(fmt::format("{} {}", table[field].dump(), words));
  }
  if (const auto bytes = table["host_bytes"].get<std::uint64_t>(); bytes != 0)
    facts.push_back(describe_bytes(bytes) + " on the host");
  if (const Json& rate = table["gpu_hit_rate"]; !rate.is_null())
    facts.push_back(fmt::format("{:.1f}% hits", 100 * rate.get<double>()));
  return facts.empty() ? "" : fmt::format("\n    {}", fmt::join(facts, ", "));
}

std::string hottest_line(const Json& table) {
  std::vector<std::string> ids;
  for (const Json& each : table["hottest_ids"])
    ids.push_back(
        fmt::format("{} ({:.1f}%)", each["id"].dump(), 100 * each["share"].get<double>()));
  return ids.empty() ? "" : fmt::format("\n    hottest ids: {}", fmt::join(ids, ", "));
}

std::string shard_text(const Json& shard) {
  const auto address = shard["address"].get<std::string>();
  if (shard.contains("error"))
    return fmt::format("{}: {}", address, printable(shard["error"].get<std::string>()));
  const auto bytes = [](const Json& count) { return describe_bytes(count.get<std::uint64_t>()); };
  std::string text = fmt::format(
      "{}: shard {}/{} on {}, at version {}\n  memory      {}{}\n  traffic     {}/s in, {}/s out{}",
      address, shard["shard"].dump(), shard["shard_count"].dump(),
      shard["device"].get<std::string>(), shard["version"].dump(), bytes(shard["memory_bytes"]),
      shard["memory_limit"] == 0 ? "" : " of " + bytes(shard["memory_limit"]),
      bytes(shard["received_bytes_per_second"]), bytes(shard["sent_bytes_per_second"]),
      job_lines(shard));
  const auto add_row = [&](const auto&... cells) {
    text += fmt::format("\n  {:<20} {:>12} {:>10} {:>10} {:>10} {:>8}", cells...);
  };
  add_row("requests", "total", "per second", "p50 ms", "p99 ms", "errors");
  for (const auto& [kind, counts] : shard["requests"].items()) {
    if (counts["total"] == 0) continue;
    add_row(kind, counts["total"].dump(), rounded(counts["per_second"]),
            rounded(counts["p50_ms"], 2), rounded(counts["p99_ms"], 2), counts["errors"].dump());
  }
  add_row("tables", "rows", "bytes", "dim", "steps", "skipped");
  for (const Json& table : shard["tables"]) {
    // The name is quoted, since it may hold what a terminal would act on.
    add_row(table["name"].dump(), table["rows"].dump(), bytes(table["bytes"]), table["dim"].dump(),
            table["steps"].dump(), table["skipped_rows"].dump());
    text += occupancy_line(table) + hottest_line(table);
  }
  return text;
}

}  // namespace

int run(const StatusArguments& arguments) {
  const std::vector<std::string> addresses =
      arguments.addresses.empty() ? servers_from_environment() : arguments.addresses;
  require(!addresses.empty(), "name the servers, or set HOTROW_SERVERS");
  std::vector<std::future<Json>> answers;
  answers.reserve(addresses.size());
  for (const std::string& address : addresses) {
    answers.push_back(
        std::async(std::launch::async, examine_server, address, std::cref(arguments)));
  }
  Json shards = Json::array();
  bool all_answered = true;
  for (std::future<Json>& answer : answers) {
    shards.push_back(answer.get());
    all_answered &= !shards.back().contains("error");
    if (!arguments.json) print_line(shard_text(shards.back()));
  }
  if (arguments.json) print_line(json_line({{"shards", shards}}));
  return all_answered ? kSucceeded : kFailed;
}

}  // namespace hotrow::cli
