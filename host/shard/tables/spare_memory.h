#pragma once

#include <cstdint>
#include <vector>

#include "host/backend/table_store.h"

namespace hotrow {

// A table that evicts would take all of the memory, and those that grow more slowly would have to
// win it back. This holds back what each table lacks of a share that it is promised.
class SpareMemory {
 public:
  explicit SpareMemory(TableStore& store) : store_(store) {}

  // In bytes, by table.
  void promise(std::vector<std::size_t> shares) {
    shares_ = std::move(shares);
    release();
  }
  bool is_owed(std::uint32_t table) const { return shortfall(table) != 0; }
  // The bytes that a table has beyond its share.
  std::size_t surplus_of(std::uint32_t table) const;

  // These return whether that has left more memory free.
  bool release();
  bool recount();
  // Holds it again, as far as it is still free, if it has been released.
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
