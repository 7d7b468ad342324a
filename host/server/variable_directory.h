#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "host/protocol/messages.h"

namespace hotrow {

// ElasticDL's shard for a name: the hex digits of its SHA-256, read as a number in base 32.
std::uint32_t shard_by_name(const std::string& name, std::uint32_t shards);

// Throws InvalidArgument, naming both, unless they are the same.
void require_same(const VariableSpec& existing, const VariableSpec& declared);

// Where each variable's parts are. Shard 0 keeps it, so that workers agree whichever variables they
// declare, and in whatever order.
class VariableDirectory {
 public:
  // The shard of each part of a valid spec. Throws if the variable exists with another declaration.
  std::vector<std::uint32_t> place(const protocol::PlaceVariable& request);
  // Undoes one place(). Returns whether the name is free.
  bool withdraw(const protocol::WithdrawVariable& request);
  std::vector<VariableSpec> specs() const;

 private:
  struct Entry {
    VariableSpec spec;
    std::vector<std::uint32_t> shards;
    std::set<std::uint64_t> declarations;
  };

  std::map<std::string, Entry> entries_;
  std::uint64_t turn_ = 0;
};

}  // namespace hotrow
