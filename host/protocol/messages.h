// A client sends these requests to a shard. Where no reply is named, the reply is empty.

#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "host/protocol/attempt_messages.h"
#include "host/protocol/checkpoint_messages.h"
#include "host/protocol/codec.h"
#include "host/protocol/home_messages.h"
#include "host/protocol/pooled_keys.h"
#include "host/protocol/status_messages.h"
#include "host/protocol/table_messages.h"
#include "host/protocol/variable_messages.h"
#include "host/rows/payload_layout.h"
#include "host/rows/table_spec.h"

namespace hotrow::protocol {

// Raise the number whenever a message, the shard hash or an initializer changes.
inline constexpr const char* kService = "hotrow shard 9";

inline constexpr std::uint32_t kMaxWorldSize = 65536;

// What all clients of a shard must agree on.
struct JobRules {
  Updates updates = Updates::kSync;
  Reduction reduction = Reduction::kMean;
  Sharding sharding = Sharding::kHash;
  std::uint32_t grads_to_wait = 1;
  std::uint32_t version_tolerance = 0;
  bool staleness_modulation = false;

  // Whether it matters which version of a shard a worker last saw.
  bool uses_staleness() const { return updates == Updates::kQuorum || staleness_modulation; }

  bool operator==(const JobRules&) const = default;
};

// The first request on a connection. Its reply is a JoinReply.
struct Join {
  // Each client picks this at random, so that a restarted job's writes are never taken for retries.
  std::uint64_t session = 0;
  // A client that reconnects gives the one from its first JoinReply. Otherwise it is 0.
  std::uint64_t incarnation = 0;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 1;
  std::uint32_t shard = 0;
  std::uint32_t shard_count = 1;
  JobRules rules{};
  // How long the shard may hold one of this client's requests while it waits for other workers.
  std::uint64_t timeout_ms = 0;
  std::uint64_t generation = 0;  // as in ClientOptions
  // Takes the place of timeout_ms for as long as the other workers are heard from.
  std::uint64_t busy_timeout_ms = 0;
  bool is_trial = false;  // as in ClientOptions
  // A reader only has the shard's place and incarnation checked, and does not become a member.
  bool is_reader = false;
};

struct JoinReply {
  // Each server picks this at random, so that a restarted one is never taken for the old.
  std::uint64_t incarnation = 0;
  std::uint64_t version = 0;
  // The checkpoint that the server was started from, or 0.
  std::uint64_t checkpoint_id = 0;
  // The shard's budget in bytes, or 0 if it has none.
  std::uint64_t memory_limit = 0;
};

// One table's part of a payload; see PayloadLayout.
struct TableKeys {
  std::uint64_t table = 0;
  std::uint32_t dim = 0;
  std::uint32_t count = 0;
  double lr = kOwnRate;
  // Whether the sender takes this shard for the table's home. If it no longer is, it refuses.
  bool is_whole = false;
};

// Its payload is keys, and then the inputs of `pooled`. Its reply is a PullReply, with the
// rows of both as payload.
struct Pull {
  // This is false for a read, which also waits for no step.
  bool insert = true;
  std::vector<TableKeys> tables;
  Precision precision = Precision::kFloat32;
  // If this is not 0, the push with this sequence number follows at once, and is to run first. So
  // when a step's last push arrives, the pulls of the next step are all there.
  std::uint64_t after_push = 0;
  std::vector<PooledKeys> pooled{};
  std::vector<KeySample> samples{};

  PayloadLayout asked() const { return {tables, Contents::kKeys}; }
  PayloadLayout answered() const { return {tables, Contents::kRows, precision}; }
  std::size_t bytes() const { return asked().bytes() + PooledLayout(pooled).input_bytes(); }
  std::size_t reply_bytes() const { return answered().bytes() + PooledLayout(pooled).row_bytes(); }
};

enum class WriteKind : std::uint8_t { kPush, kAssign, kErase, kAdd, kSubtract };

inline Contents contents_of(WriteKind kind) {
  return kind == WriteKind::kErase ? Contents::kKeys : Contents::kKeysAndRows;
}

// Its payload is keys, then rows unless it erases, then both sections of `pooled`, and then the
// values of its parts. Only a push pools, and only variables can be added to. Its reply is a
// PushResult.
struct Write {
  WriteKind kind = WriteKind::kPush;
  // Counts a session's writes to this shard from 1. A number already seen marks a retry.
  std::uint64_t sequence = 0;
  std::vector<TableKeys> tables;
  Precision precision = Precision::kFloat32;
  std::vector<PartRows> parts{};
  // The version that this shard had when the worker last pulled.
  std::uint64_t version = 0;
  std::vector<PooledKeys> pooled{};
  // How long the worker has had its gradients, and so has only been waiting for the others.
  std::uint32_t ready_for_us = 0;

  PayloadLayout layout() const { return {tables, contents_of(kind), precision}; }
  std::size_t parts_offset() const {
    const PooledLayout bags(pooled);
    const std::size_t before = layout().bytes() + bags.input_bytes() + bags.row_bytes();
    return parts.empty() ? before : round_up(before, kPartAlignment);
  }
  std::size_t bytes() const { return offsets_of(parts, parts_offset()).back(); }
};

// Its reply is a TableStats.
struct Stats {
  std::uint64_t table = 0;
};

// Its reply is a TableOccupancy.
struct Occupancy {
  std::uint64_t table = 0;
};

// Its reply is a ScanProgress, with keys and weights as payload unless only a digest is wanted.
struct Scan {
  std::uint64_t table = 0;
  std::uint64_t cursor = 0;
  bool digest_only = false;
};

struct ScanProgress {
  std::uint64_t next_cursor = 0;  // 0 at the end of the table
  std::uint32_t count = 0;
  // The digest of this chunk's records. The digests of chunks add up to that of the table.
  std::uint64_t digest = 0;
};

struct PullReply {
  std::uint64_t version = 0;
  // If so, a table that the request takes for whole is leaving or has left, and no rows come.
  bool is_refused = false;
};

// Its reply is a vector of strings, one for each rank.
struct Gather {
  // Counts a session's gathers from 1. A number already answered marks a retry.
  std::uint64_t round = 0;
  std::string value;
  // Waits only for the workers that have yet to push to the open step.
  bool in_step = false;
};

// Follows the joins of a client. The id comes from the incarnations of all its shards, and lets
// those tell that they belong together when they save with no client.
struct NameShards {
  std::uint64_t id = 0;
};

struct Leave {};

// Shows that a worker is alive while it has nothing to ask. The reply shows that the shard is.
struct Heartbeat {
  // False promises that no write will come under any lease that the worker has asked for so far.
  bool keeps_leases = false;
};

// Lets steps and barriers go on without this worker, until it sends one with `is_on` false.
struct Pause {
  bool is_on = true;
};

// Its reply has the same payload. It measures the link, and needs no Join.
struct Echo {};

struct Reserve {
  std::uint64_t table = 0;
  // The rows of the whole table. A shard makes room for its share, and a home for all.
  std::uint64_t rows = 0;
};

// A request's index is sent, so append new ones and never reorder them.
using Request =
    std::variant<Join, Declare, Pull, Write, Stats, Scan, Gather, Leave, Echo, Reserve,
                 PlaceVariable, CreatePart, ReadParts, PartStats, WithdrawVariable,
                 CheckpointRequest, Status, Pause, Occupancy, ScanState, ChangeTable,
                 ConfirmVariable, ListAbandoned, DropVariables, ReviewAttempt, BeginAttempt,
                 Heartbeat, NameShards, ReadCheckpoint, DropRestoredVariables, ChooseHomes, AskHome,
                 AskRoom, MoveRows, LoadRows, ListTables, OpenTable, OpenVariable, TopK, AlterTable,
                 AskFollowed>;

template <class... Kinds>
bool is_any_of(const Request& head) {
  return (std::holds_alternative<Kinds>(head) || ...);
}

// Returns null unless the request is a CheckpointRequest with that action.
template <class Action>
const Action* action_of(const Request& head) {
  const auto* checkpoint = std::get_if<CheckpointRequest>(&head);
  return checkpoint == nullptr ? nullptr : std::get_if<Action>(&checkpoint->action);
}

// Returns null unless the request is a Pull that inserts.
inline const Pull* inserting_pull(const Request& head) {
  const auto* pull = std::get_if<Pull>(&head);
  return pull != nullptr && pull->insert ? pull : nullptr;
}

// These requests change nothing, so a connection may make them without being a member of the job.
inline bool only_reads(const Request& head) {
  if (const auto* pull = std::get_if<Pull>(&head)) return !pull->insert;
  if (const auto* home = std::get_if<AskHome>(&head))
    return home->purpose == AskHome::Purpose::kLook;
  if (const auto* homes = std::get_if<ChooseHomes>(&head))
    return homes->wishes.empty() && homes->spread.empty();
  return is_any_of<Stats, Occupancy, Scan, ScanState, ReadParts, PartStats, ReadCheckpoint,
                   ListTables, OpenTable, OpenVariable, TopK, AskFollowed>(head);
}

inline bool asks_for_lease(const Request& head) {
  const Pull* const pull = inserting_pull(head);
  const auto* home = std::get_if<AskHome>(&head);
  return (pull != nullptr && std::ranges::any_of(pull->tables, &TableKeys::is_whole)) ||
         (home != nullptr && home->purpose == AskHome::Purpose::kWrite);
}

// Writes, pulls and checkpoints see the step that their worker last pushed to.
inline bool needs_step(const Request& head) {
  const auto* read = std::get_if<ReadParts>(&head);
  const auto* checkpoint = std::get_if<CheckpointRequest>(&head);
  const auto* gather = std::get_if<Gather>(&head);
  const auto* home = std::get_if<AskHome>(&head);
  return is_any_of<Write, ChangeTable, AlterTable>(head) ||
         (home != nullptr && home->purpose == AskHome::Purpose::kWrite) ||
         (gather != nullptr && gather->in_step) || inserting_pull(head) != nullptr ||
         (read != nullptr && read->waits_for_step) ||
         (checkpoint != nullptr && checkpoint->begins_task());
}

// These wait behind a request that a step holds up, and the rest overtake it.
inline bool keeps_order(const Request& head) {
  return needs_step(head) || is_any_of<Gather, Leave, Pause>(head);
}

auto fields(Wire, Is<JobRules> auto& m) {
  return std::tie(m.updates, m.reduction, m.sharding, m.grads_to_wait, m.version_tolerance,
                  m.staleness_modulation);
}
auto fields(Wire, Is<Join> auto& m) {
  return std::tie(m.session, m.incarnation, m.rank, m.world_size, m.shard, m.shard_count, m.rules,
                  m.timeout_ms, m.generation, m.busy_timeout_ms, m.is_trial, m.is_reader);
}
auto fields(Wire, Is<JoinReply> auto& m) {
  return std::tie(m.incarnation, m.version, m.checkpoint_id, m.memory_limit);
}
auto fields(Wire, Is<OptimizerSpec> auto& m) {
  return std::tie(m.kind, m.nesterov, m.lr_in_momentum, m.eps_is_inner, m.eps_after_correction,
                  m.decoupled_decay, m.lr, m.eps, m.beta1, m.beta2, m.initial_state,
                  m.momentum_decay, m.weight_decay, m.ftrl.lr_power, m.ftrl.l1, m.ftrl.l2,
                  m.ftrl.l2_shrinkage, m.ftrl.beta);
}
auto fields(Wire, Is<InitializerSpec> auto& m) { return std::tie(m.kind, m.shift, m.scale); }
auto fields(Wire, Is<RowPolicy> auto& m) {
  return std::tie(m.precision, m.eviction, m.max_rows, m.expiry_steps, m.admission);
}
auto fields(Wire, Is<TableSpec> auto& m) {
  return std::tie(m.name, m.dim, m.optimizer, m.initializer, m.seed, m.policy);
}
auto fields(Wire, Is<TableKeys> auto& m) {
  return std::tie(m.table, m.dim, m.count, m.lr, m.is_whole);
}
auto fields(Wire, Is<Pull> auto& m) {
  return std::tie(m.insert, m.tables, m.precision, m.after_push, m.pooled, m.samples);
}
auto fields(Wire, Is<Write> auto& m) {
  return std::tie(m.kind, m.sequence, m.tables, m.precision, m.parts, m.version, m.pooled,
                  m.ready_for_us);
}
auto fields(Wire, Is<PushResult> auto& m) {
  return std::tie(m.accepted, m.version, m.refusing_shards);
}
auto fields(Wire, Is<Occupancy> auto& m) { return std::tie(m.table); }
auto fields(Wire, Is<Stats> auto& m) { return std::tie(m.table); }
auto fields(Wire, Is<TableStats> auto& m) { return std::tie(m.rows, m.steps, m.skipped_rows); }
auto fields(Wire, Is<Scan> auto& m) { return std::tie(m.table, m.cursor, m.digest_only); }
auto fields(Wire, Is<ScanProgress> auto& m) { return std::tie(m.next_cursor, m.count, m.digest); }
auto fields(Wire, Is<Gather> auto& m) { return std::tie(m.round, m.value, m.in_step); }
auto fields(Wire, Is<Pause> auto& m) { return std::tie(m.is_on); }
auto fields(Wire, Is<Reserve> auto& m) { return std::tie(m.table, m.rows); }
auto fields(Wire, Is<Leave> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<Heartbeat> auto& m) { return std::tie(m.keeps_leases); }
auto fields(Wire, Is<PullReply> auto& m) { return std::tie(m.version, m.is_refused); }
auto fields(Wire, Is<NameShards> auto& m) { return std::tie(m.id); }
auto fields(Wire, Is<Echo> auto& /*m*/) { return std::tie(); }

}  // namespace hotrow::protocol
