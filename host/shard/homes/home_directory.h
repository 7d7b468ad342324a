// The HomeDirectory of shard 0 decides, once for all clients, which tables get a home and where.

#pragma once

#include "host/protocol/home_messages.h"

namespace hotrow {

// A home that it names may have declined or spread its table since, so clients ask that shard too.
class HomeDirectory {
 public:
  explicit HomeDirectory(std::uint32_t shard_count) : shard_count_(shard_count) {}

  const protocol::Homes& choose(const protocol::ChooseHomes& request);
  // An empty table that had not been decided on still may be.
  void note_restored(std::uint64_t table, std::uint32_t home, bool has_rows);
  // This is as in WholeTables.
  void note_renamed(std::uint64_t from, std::uint64_t to) {
    if (const auto found = homes_.find(from); found != homes_.end())
      homes_.emplace(to, found->second);
  }

 private:
  // A shard with fewer tables has less of a load, and among equals one with fewer bytes.
  struct Load {
    std::uint64_t tables = 0;
    std::uint64_t bytes = 0;

    auto operator<=>(const Load&) const = default;
  };

  std::uint32_t shard_count_;
  protocol::Homes homes_;
  std::vector<Load> loads_;  // by shard
};

}  // namespace hotrow
