// Processes exchange these heartbeats with a job's chief and with a coordinator. Each message gives
// a whole state and not a change, so none has to be remembered or sent again.

#pragma once

#include "host/protocol/codec.h"

namespace hotrow::protocol {

// Raise a service's number whenever one of its messages changes.
inline constexpr const char* kChiefService = "hotrow chief 3";
inline constexpr const char* kCoordinatorService = "hotrow coordinator 3";

// A result, or an error's message.
struct Outcome {
  std::string text;
  std::optional<ErrorCode> error{};
};

// Who a process of a job is.
struct Identity {
  // Each process picks this at random.
  std::uint64_t session = 0;
  // What logs and errors call the process.
  std::string name{};
  // The value of each flag. Two processes must agree on the flags that both have.
  std::map<std::string, std::string> settings{};
  std::optional<std::uint32_t> shard{};
  std::string shard_address{};
  // The worker's number. At its start, a job waits for every number below its count of workers.
  std::optional<std::uint32_t> worker{};
  // Workers are in the group, unless they take tasks from a coordinator. Then only its process is.
  bool is_in_group = false;
  // The address of a Coordinator in this process, if it has one.
  std::string task_address{};
};

struct MemberBeat {
  Identity identity;
  // The last generation that the member has heard of, has finished with, and holds the state of.
  std::uint64_t known_generation = 0;
  std::uint64_t finished_generation = 0;
  std::uint64_t held_generation = 0;
  // The member has been told to end: by itself after a save, or together with the whole job.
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
  // The chief sends this until the member has heard of its generation.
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
  // The task that the worker has taken and not yet reported, or 0.
  std::uint64_t ticket = 0;
  std::optional<Outcome> outcome{};
  bool is_leaving = false;
};

struct TaskAssignment {
  // Names one attempt at a task.
  std::uint64_t ticket = 0;
  std::string function{};
  std::string argument{};
};

struct CoordinatorReply {
  std::optional<TaskAssignment> task{};
  bool has_closed = false;
};

auto fields(Wire, Is<Outcome> auto& m) { return std::tie(m.text, m.error); }
auto fields(Wire, Is<Identity> auto& m) {
  return std::tie(m.session, m.name, m.settings, m.shard, m.shard_address, m.worker, m.is_in_group,
                  m.task_address);
}
auto fields(Wire, Is<MemberBeat> auto& m) {
  return std::tie(m.identity, m.known_generation, m.finished_generation, m.held_generation,
                  m.is_leaving, m.wants_stop, m.outcome);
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
auto fields(Wire, Is<TaskAssignment> auto& m) { return std::tie(m.ticket, m.function, m.argument); }
auto fields(Wire, Is<CoordinatorReply> auto& m) { return std::tie(m.task, m.has_closed); }

}  // namespace hotrow::protocol
