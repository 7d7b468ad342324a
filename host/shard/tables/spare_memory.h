// A table that evicts would take all of the memory, and those that grow more slowly would have to
// win it back. So each table is promised a share, and SpareMemory holds back what it lacks of that.

#pragma once

#include <cstdint>
#include <vector>

#include "host/backend/table_store.h"

namespace hotrow {

class SpareMemory {
 public:
  explicit SpareMemory(TableStore& store) : store_(store) {}

  // The shares are in bytes, by table number.
  void promise(std::vector<std::size_t> shares) {
    shares_ = std::move(shares);
    release();
  }
  bool is_owed(std::uint32_t table) const { return shortfall(table) != 0; }
  // Returns the bytes that a table has beyond its share.
  std::size_t surplus_of(std::uint32_t table) const;

  // These free the held memory, or hold what is lacking now, and return whether more is free.
  bool release();
  bool recount();
  // Holds the memory again after release(), as far as it is still free.
  void hold() {
    if (is_released_) recount();
  }

 private:
  std::size_t bytes_of(std::uint32_t table) const;
  std::size_t shortfall(std::uint32_t table) const;

  TableStore& store_;
  std::vector<std::size_t> shares_;
  MemoryBudget::Charge held_;
  bool is_released_ = false;
};

}  // namespace hotrow
