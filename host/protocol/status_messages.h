// A shard reports these for `hotrow status` and the metrics. Counts are since it started.

#pragma once

#include "host/base/histogram.h"
#include "host/protocol/codec.h"
#include "hotrow/types.h"

namespace hotrow::protocol {

// Its reply is a ShardStatus. It needs no Join, and is itself not counted.
struct Status {
  bool wants_hot_keys = false;
};

// Goes to shard 0 in a Pull, with keys that were drawn before repeats were removed.
struct KeySample {
  std::uint64_t table = 0;
  // How many keys they were drawn from.
  std::uint32_t population = 0;
  std::vector<Key> keys{};
};

struct HotKey {
  Key key = 0;
  // An estimate of its share of the table's recent lookups, on all shards.
  double share = 0;
};

// Its reply is the CheckpointInfo of what a follower serves, as an optional.
struct AskFollowed {};

struct TableStatus {
  std::string name;
  std::uint32_t dim = 0;
  TableStats stats{};
  TableOccupancy occupancy{};
  // The hottest comes first. Only shard 0 knows them.
  std::vector<HotKey> hot_keys{};
};

struct RequestCounts {
  // The time from arrival to reply, which includes any wait for other workers.
  Histogram seconds;
  std::uint64_t errors = 0;
};

// The steps that a worker was the last for, and how long it was the only one missing.
struct Delays {
  std::uint64_t steps = 0;
  double seconds = 0;
};

struct Activity {
  // The key is the kind of request, such as "pull".
  std::map<std::string, RequestCounts> requests;
  // These two count only payloads.
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_sent = 0;
  // How many updates old each push was.
  Histogram staleness;
  std::uint64_t refused_pushes = 0;
  // These are of the latest job, by rank.
  std::map<std::uint32_t, Delays> delays{};
};

struct JobStatus {
  std::uint32_t world_size = 0;
  std::uint32_t connected = 0;
  // The ranks that have yet to reach a step or a barrier which others have reached.
  std::vector<std::uint32_t> missing_from_step{};
  std::vector<std::uint32_t> missing_from_barrier{};
};

struct CheckpointStatus {
  std::string path;
  std::uint64_t step = 0;
  double age_seconds = 0;
};

struct FollowerStatus {
  std::string series;
  // What it serves. The age is since that was committed.
  std::optional<CheckpointStatus> served{};
  // How long the oldest checkpoint that is newer than that has been there, or 0 if there is none.
  double lag_seconds = 0;
  // Why it has not caught up, if it has tried.
  std::string problem{};
  // If so, some rows are from the checkpoint after the one that it serves.
  bool is_between_checkpoints = false;
};

struct ShardStatus {
  std::uint32_t shard = 0;
  std::uint32_t shard_count = 1;
  std::string device{};
  double uptime_seconds = 0;
  std::uint64_t version = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t memory_limit = 0;
  std::vector<TableStatus> tables{};
  std::uint64_t variable_parts = 0;
  std::uint64_t variable_skipped_rows = 0;
  // A shard serves no rows while it restores.
  bool is_restoring = false;
  // The last checkpoint that was saved. Only shard 0 knows it.
  std::optional<CheckpointStatus> checkpoint{};
  std::optional<FollowerStatus> follower{};
  JobStatus job{};
  Activity activity{};
};

auto fields(Wire, Is<Status> auto& m) { return std::tie(m.wants_hot_keys); }
auto fields(Wire, Is<KeySample> auto& m) { return std::tie(m.table, m.population, m.keys); }
auto fields(Wire, Is<HotKey> auto& m) { return std::tie(m.key, m.share); }
auto fields(Wire, Is<AskFollowed> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<Delays> auto& m) { return std::tie(m.steps, m.seconds); }
auto fields(Wire, Is<FollowerStatus> auto& m) {
  return std::tie(m.series, m.served, m.lag_seconds, m.problem, m.is_between_checkpoints);
}
auto fields(Wire, Is<Histogram> auto& m) { return std::tie(m.bounds, m.counts, m.sum); }
auto fields(Wire, Is<TableOccupancy> auto& m) {
  return std::tie(m.bytes, m.host_bytes, m.rows_that_fit, m.evicted, m.expired, m.unadmitted,
                  m.refused_calls, m.gpu_rows, m.pulled_keys, m.gpu_hits);
}
auto fields(Wire, Is<TableStatus> auto& m) {
  return std::tie(m.name, m.dim, m.stats, m.occupancy, m.hot_keys);
}
auto fields(Wire, Is<RequestCounts> auto& m) { return std::tie(m.seconds, m.errors); }
auto fields(Wire, Is<Activity> auto& m) {
  return std::tie(m.requests, m.bytes_received, m.bytes_sent, m.staleness, m.refused_pushes,
                  m.delays);
}
auto fields(Wire, Is<JobStatus> auto& m) {
  return std::tie(m.world_size, m.connected, m.missing_from_step, m.missing_from_barrier);
}
auto fields(Wire, Is<CheckpointStatus> auto& m) { return std::tie(m.path, m.step, m.age_seconds); }
auto fields(Wire, Is<ShardStatus> auto& m) {
  return std::tie(m.shard, m.shard_count, m.device, m.uptime_seconds, m.version, m.memory_bytes,
                  m.memory_limit, m.tables, m.variable_parts, m.variable_skipped_rows,
                  m.is_restoring, m.checkpoint, m.follower, m.job, m.activity);
}

}  // namespace hotrow::protocol
