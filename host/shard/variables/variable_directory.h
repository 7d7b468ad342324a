// The VariableDirectory says which shards hold each variable's parts. Shard 0 keeps it, so that
// workers agree whichever variables they declare, and in whatever order.

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "host/base/random.h"
#include "host/protocol/messages.h"
#include "host/shard/sender.h"

namespace hotrow {

// Returns ElasticDL's shard for a name: the hex digits of its SHA-256, read as a number in base 32.
std::uint32_t shard_by_name(const std::string& name, std::uint32_t shards);

// Throws InvalidArgument, naming both, unless they are the same.
void require_same(const VariableSpec& existing, const VariableSpec& declared);

class VariableDirectory {
 public:
  // The spec must be valid. Throws if the variable exists with another declaration, unless no
  // connected client made that and only the optimizer's parameters differ.
  protocol::VariablePlace place(const protocol::PlaceVariable& request, const Sender& sender);
  // Throws if the variable has been abandoned.
  void confirm(const protocol::ConfirmVariable& request);
  // Undoes one place(), unless the variable is whole.
  void withdraw(const protocol::WithdrawVariable& request);
  // Answers a protocol::ListAbandoned. None of those variables can be confirmed afterwards.
  std::vector<std::uint64_t> list_abandoned(const Sender& sender);
  void drop(const std::set<std::uint64_t>& serials);

  // Returns nothing unless the variable has all its parts.
  std::optional<protocol::OpenedVariable> open(const std::string& name) const;
  // Returns the variables that have all their parts, by serial number.
  std::map<std::uint64_t, VariableSpec> whole() const;

 private:
  enum class State : std::uint8_t { kBeingDeclared, kWhole, kAbandoned };

  struct Entry {
    VariableSpec spec;
    std::vector<std::uint32_t> shards;
    std::uint64_t serial = 0;
    State state = State::kBeingDeclared;
    // The ids of the declarations that are under way.
    std::set<std::uint64_t> declarations{};
  };

  Entry& add(const protocol::PlaceVariable& request);

  std::map<std::string, Entry> entries_;
  std::uint64_t round_robin_turn_ = 0;
  std::uint64_t last_serial_ = unpredictable_bits();
};

}  // namespace hotrow
