// What processes tell a job's chief and a coordinator, over and over, and what they hear back. Each
// message gives a whole state and not a change, so none has to be remembered or sent again.
#pragma once

#include "host/protocol/codec.h"

namespace hotrow::protocol {

// Change the numbers with any message.
inline constexpr const char* kChiefService = "hotrow chief 1";
inline constexpr const char* kCoordinatorService = "hotrow coordinator 1";

// A result, or an error's message.
struct Outcome {
  std::string text;
  std::optional<ErrorCode> error{};
};

// Who a process of a job is.
struct Identity {
  // Random for each process.
  std::uint64_t session = 0;
  // For messages.
  std::string name{};
  // By flag. Processes must agree on those that both have.
  std::map<std::string, std::string> settings{};
  std::optional<std::uint32_t> shard{};
  std::string shard_address{};
  // Those below the job's size are waited for at the start.
  std::optional<std::uint32_t> worker{};
  // The workers are, unless they take tasks from the one process that is.
  bool is_in_group = false;
  // Of a coordinator in it.
  std::string task_address{};
};

struct MemberBeat {
  Identity identity;
  // The last generation that it has heard of, that it has finished with, and whose state it holds.
  std::uint64_t heard_of = 0;
  std::uint64_t done_with = 0;
  std::uint64_t holds = 0;
  // It has been told to end: after a save, or together with the whole job.
  bool is_leaving = false;
  bool wants_stop = false;
  // Ends the job. A job that was stopped ends in ErrorCode::kCancelled.
  std::optional<Outcome> outcome{};
};

// One worker's place in one generation of the group.
struct RankAssignment {
  std::uint64_t generation = 0;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 1;
  std::vector<std::string> servers{};
  // Why rank 0 does not hold the state of the generation before. Empty if it does.
  std::string loss{};
};

struct ChiefReply {
  std::uint64_t generation = 0;
  // Whether that generation is still whole.
  bool is_running = false;
  // Sent until the member has heard of it.
  std::optional<RankAssignment> assignment{};
  // Whom the next generation is waiting for.
  std::string missing{};
  bool has_newcomers = false;
  bool is_stopping = false;
  std::string task_address{};
  std::optional<Outcome> outcome{};
};

struct TaskBeat {
  std::string name;
  // The task that it has taken and not yet reported, or 0.
  std::uint64_t ticket = 0;
  std::optional<Outcome> outcome{};
  bool is_leaving = false;
};

struct Assignment {
  // Names one attempt at a task.
  std::uint64_t ticket = 0;
  std::string function{};
  std::string argument{};
};

struct CoordinatorReply {
  std::optional<Assignment> task{};
  bool has_closed = false;
};

auto fields(Wire, Is<Outcome> auto& m) { return std::tie(m.text, m.error); }
auto fields(Wire, Is<Identity> auto& m) {
  return std::tie(m.session, m.name, m.settings, m.shard, m.shard_address, m.worker, m.is_in_group,
                  m.task_address);
}
auto fields(Wire, Is<MemberBeat> auto& m) {
  return std::tie(m.identity, m.heard_of, m.done_with, m.holds, m.is_leaving, m.wants_stop,
                  m.outcome);
}
auto fields(Wire, Is<RankAssignment> auto& m) {
  return std::tie(m.generation, m.rank, m.world_size, m.servers, m.loss);
}
auto fields(Wire, Is<ChiefReply> auto& m) {
  return std::tie(m.generation, m.is_running, m.assignment, m.missing, m.has_newcomers,
                  m.is_stopping, m.task_address, m.outcome);
}
auto fields(Wire, Is<TaskBeat> auto& m) {
  return std::tie(m.name, m.ticket, m.outcome, m.is_leaving);
}
auto fields(Wire, Is<Assignment> auto& m) { return std::tie(m.ticket, m.function, m.argument); }
auto fields(Wire, Is<CoordinatorReply> auto& m) { return std::tie(m.task, m.has_closed); }

}  // namespace hotrow::protocol
