// VariablePayloads splits a call on variables among the shards that hold their parts, and copies
// the values into and out of payloads.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "host/backend/stager.h"
#include "host/client/shards.h"

namespace hotrow {

struct DeclaredVariable {
  VariableSpec spec;
  std::vector<VariablePart> parts;
  Aggregation aggregation = Aggregation::kNone;
  Schedule schedule;
};

// The whole of a variable or some of its rows, and the caller's memory for them.
struct VariableOperand {
  const DeclaredVariable* variable = nullptr;
  ConstValues values;
  std::optional<Variable::Ids> ids{};
  std::optional<double> lr{};
  // If set, a read leaves out the parts that are still at these versions, and updates them.
  std::vector<std::uint64_t>* versions = nullptr;
};

class VariablePayloads {
 public:
  // The operands must outlive this object. Throws InvalidArgument, naming the variable. A push
  // names even the parts that it has no rows for, which keeps their step counts level.
  VariablePayloads(std::span<const VariableOperand> operands, std::uint32_t shards, bool is_push);

  const std::vector<protocol::PartRows>& heads(std::size_t shard) const { return heads_[shard]; }

  // Both wait for the device, if there are any operands. They take one element for each shard.
  std::vector<VariableWrite> pack(Stager& stager) const;
  // Returns the number of parts that arrived.
  std::size_t unpack(std::span<const protocol::PartsRead> answers, std::span<const Message> replies,
                     Stager& stager) const;

 private:
  // The operand and the part that one head stands for.
  struct PartSelection {
    std::size_t operand;
    std::uint32_t part;
    std::vector<std::uint32_t> positions;  // of this part's rows among the operand's ids
  };

  void split(std::size_t index, bool is_push);
  // Returns device memory for each operand with ids whose values the device cannot reach.
  std::vector<Buffer> make_staging(Stager& stager) const;
  void copy_part(const PartSelection& selection, const protocol::PartRows& head,
                 const std::vector<Buffer>& staging, std::byte* packed, bool to_payload,
                 Stager& stager) const;

  std::span<const VariableOperand> operands_;
  // Both are indexed by shard.
  std::vector<std::vector<protocol::PartRows>> heads_;
  std::vector<std::vector<PartSelection>> selections_;
};

}  // namespace hotrow
