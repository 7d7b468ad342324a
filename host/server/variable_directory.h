#pragma once

#include <map>
#include <string>
#include <vector>

#include "host/protocol/messages.h"

namespace hotrow {

// ElasticDL's shard for a name: the hex digits of its SHA-256, read as a number in base 32.
std::uint32_t shard_by_name(const std::string& name, std::uint32_t shards);

// Where each variable's parts are. Shard 0 keeps it, so that workers agree whichever variables they
// declare, and in whatever order.
class VariableDirectory {
 public:
  // The shard of each part. Throws if the variable exists with another declaration.
  std::vector<std::uint32_t> place(const protocol::PlaceVariable& request);
  // Undoes one place(). Returns whether the name is free.
  bool withdraw(const std::string& name);

 private:
  struct Entry {
    VariableSpec spec;
    std::vector<std::uint32_t> shards;
    std::uint64_t declarations = 1;
  };

  std::map<std::string, Entry> entries_;
  std::uint64_t turn_ = 0;
};

}  // namespace hotrow
