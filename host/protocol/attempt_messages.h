// With these messages, a job that resumes tells servers what to do with the training that they
// already hold. Servers outlive jobs, so that may be the work of an attempt that died before its
// first checkpoint. Both requests go to every shard.

#pragma once

#include "host/protocol/codec.h"

namespace hotrow::protocol {

// Its reply is an AttemptReview.
struct ReviewAttempt {
  // The series that the job resumes from, as shard 0 has resolved it.
  std::string series;
};

// What has happened on a shard since a job last resumed.
struct AttemptReview {
  // Whether a client that has pushed may still be alive, and how long ago one was last heard from.
  bool may_be_running = false;
  std::uint64_t silence_ms = 0;
  bool has_pushes = false;
  // A client that had pushed went without leaving, or has been silent for its timeout.
  bool has_died = false;
  // The earlier job resumed from the same series as the one that asks.
  bool has_same_series = false;
  // It also found no checkpoint there, and saved none, and no other job has trained since.
  bool can_be_undone = false;
  // The tables that were trained, but also hold rows that somebody put there.
  std::vector<std::uint64_t> loaded_tables{};
};

enum class Start : std::uint8_t {
  kFromCheckpoint,
  // An earlier attempt died. Whatever it trained that the checkpoint lacks is refused.
  kFromCheckpointAfterDeath,
  // What the shard holds is what the job is meant to start from.
  kAsItIs,
  // The earlier attempt's training is undone. Where it cannot be, it is refused.
  kUndoing,
  // Nothing is removed, but the job can neither train nor save until what was trained is replaced.
  kRefusing,
};

// Its reply is the shard's version.
struct BeginAttempt {
  std::string series;
  Start start = Start::kFromCheckpoint;
  // The loaded_tables of every shard's AttemptReview, which undoing must not clear.
  std::vector<std::uint64_t> loaded_tables{};
};

auto fields(Wire, Is<ReviewAttempt> auto& m) { return std::tie(m.series); }
auto fields(Wire, Is<AttemptReview> auto& m) {
  return std::tie(m.may_be_running, m.silence_ms, m.has_pushes, m.has_died, m.has_same_series,
                  m.can_be_undone, m.loaded_tables);
}
auto fields(Wire, Is<BeginAttempt> auto& m) { return std::tie(m.series, m.start, m.loaded_tables); }

}  // namespace hotrow::protocol
