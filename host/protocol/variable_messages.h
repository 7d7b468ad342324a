// These messages are about variables, whose values travel exactly, whatever the precision of rows.

#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "host/base/host_device.h"
#include "host/base/message.h"
#include "host/protocol/codec.h"
#include "host/rows/variable_spec.h"

namespace hotrow::protocol {

// The checkpoint that a variable was restored from before it was declared.
struct VariableSource {
  std::string path;
  std::uint64_t checkpoint_id = 0;
  bool with_optimizer = true;
};

// Goes to shard 0. Its reply is a VariablePlace.
struct PlaceVariable {
  VariableSpec spec;
  std::uint32_t shard_count = 1;
  Placement placement = Placement::kRoundRobin;
  // This is random for each declaration, so that one which is sent again counts once.
  std::uint64_t declaration = 0;
};

struct VariablePlace {
  // Each part's shard. It is empty if an abandoned variable has the name and must be dropped first.
  std::vector<std::uint32_t> shards{};
  // Tells this variable from others that have had its name.
  std::uint64_t serial = 0;
  // Whether it is known to have all its parts already.
  bool is_whole = false;
  std::optional<VariableSource> source{};
};

// Goes to shard 0. Its reply is an OpenedVariable.
struct OpenVariable {
  std::string name;
};

struct OpenedVariable {
  VariableSpec spec;
  std::vector<std::uint32_t> shards{};  // by part
};

// Its payload, if any, is the initial values; only the first to arrive count. Its reply is a bool:
// whether the part has values now.
struct CreatePart {
  VariableSpec spec;
  std::uint32_t index = 0;
  // If this is set, the values come from that checkpoint instead of the payload.
  std::optional<VariableSource> source{};
  std::uint64_t serial = 0;
};

// Goes to shard 0, once every part has been created.
struct ConfirmVariable {
  std::string name;
  std::uint64_t serial = 0;
};

// Goes to shard 0, and takes back a declaration that failed.
struct WithdrawVariable {
  std::string name;
  std::uint64_t declaration = 0;
};

// Goes to shard 0. Its reply is the serial numbers of the variables that will never have all their
// parts, since each client that was declaring one has withdrawn it or gone.
struct ListAbandoned {};

// Frees abandoned variables. Shard 0 gets it last, so that it lists them while any part is left.
struct DropVariables {
  std::vector<std::uint64_t> serials;
};

// Some or all rows of a part, and their place in a payload; see offsets_of.
struct PartRows {
  std::uint64_t id = 0;
  bool is_whole = true;
  // Rows are counted from the part's first row.
  std::vector<std::uint32_t> rows{};
  std::uint64_t bytes = 0;
  double lr = kOwnRate;
  // A read leaves the part out if this is its version, which is never 0.
  std::uint64_t known_version = 0;
};

// Its reply is a PartsRead, with the values of those that were not left out as payload.
struct ReadParts {
  bool waits_for_step = false;
  std::vector<PartRows> parts;
};

struct PartsRead {
  std::uint64_t shard_version = 0;
  std::vector<std::uint64_t> part_versions;
};

// Its reply is a VariableStats.
struct PartStats {
  std::uint64_t id = 0;
};

inline constexpr std::size_t kPartAlignment = 16;

// Returns where each part's values start, and then where they all end. Throws InvalidArgument if
// that is more than a message may carry.
inline std::vector<std::size_t> offsets_of(const std::vector<PartRows>& parts,
                                           std::size_t start = 0) {
  std::vector<std::size_t> offsets = {start};
  for (const PartRows& part : parts) {
    if (part.bytes > kMaxPayloadBytes - offsets.back()) throw payload_too_large();
    offsets.push_back(round_up<std::size_t>(offsets.back() + part.bytes, kPartAlignment));
  }
  return offsets;
}

auto fields(Wire, Is<VariableSpec> auto& m) {
  return std::tie(m.name, m.dtype, m.shape, m.parts, m.pin, m.pinned_shard, m.is_trainable,
                  m.optimizer);
}
auto fields(Wire, Is<PlaceVariable> auto& m) {
  return std::tie(m.spec, m.shard_count, m.placement, m.declaration);
}
auto fields(Wire, Is<VariableSource> auto& m) {
  return std::tie(m.path, m.checkpoint_id, m.with_optimizer);
}
auto fields(Wire, Is<VariablePlace> auto& m) {
  return std::tie(m.shards, m.serial, m.is_whole, m.source);
}
auto fields(Wire, Is<OpenVariable> auto& m) { return std::tie(m.name); }
auto fields(Wire, Is<OpenedVariable> auto& m) { return std::tie(m.spec, m.shards); }
auto fields(Wire, Is<CreatePart> auto& m) { return std::tie(m.spec, m.index, m.source, m.serial); }
auto fields(Wire, Is<ConfirmVariable> auto& m) { return std::tie(m.name, m.serial); }
auto fields(Wire, Is<ListAbandoned> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<DropVariables> auto& m) { return std::tie(m.serials); }
auto fields(Wire, Is<PartRows> auto& m) {
  return std::tie(m.id, m.is_whole, m.rows, m.bytes, m.lr, m.known_version);
}
auto fields(Wire, Is<ReadParts> auto& m) { return std::tie(m.waits_for_step, m.parts); }
auto fields(Wire, Is<PartsRead> auto& m) { return std::tie(m.shard_version, m.part_versions); }
auto fields(Wire, Is<WithdrawVariable> auto& m) { return std::tie(m.name, m.declaration); }
auto fields(Wire, Is<PartStats> auto& m) { return std::tie(m.id); }
auto fields(Wire, Is<VariableStats> auto& m) { return std::tie(m.steps, m.skipped_rows, m.digest); }

}  // namespace hotrow::protocol
