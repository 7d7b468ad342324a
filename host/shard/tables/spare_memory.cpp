#include "host/shard/tables/spare_memory.h"

#include <algorithm>
#include <utility>

namespace hotrow {

std::size_t SpareMemory::bytes_of(std::uint32_t table) const {
  const TableOccupancy own = store_.occupancy(table);
  return own.bytes + own.host_bytes;
}

std::size_t SpareMemory::shortfall(std::uint32_t table) const {
  if (table >= shares_.size() || shares_[table] == 0) return 0;
  return shares_[table] - std::min(shares_[table], bytes_of(table));
}

std::size_t SpareMemory::surplus_of(std::uint32_t table) const {
  const std::size_t bytes = bytes_of(table);
  return bytes - std::min(bytes, table < shares_.size() ? shares_[table] : 0);
}

bool SpareMemory::release() {
  is_released_ = true;
  return std::exchange(held_, {}).bytes() != 0;
}

bool SpareMemory::recount() {
  std::size_t lacking = 0;
  for (std::uint32_t table = 0; table < shares_.size(); ++table) lacking += shortfall(table);
  const std::size_t before = std::exchange(held_, {}).bytes();
  MemoryBudget& budget = store_.row_budget();
  held_ = budget.charge(std::min(lacking, budget.remaining()));
  is_released_ = false;
  return held_.bytes() < before;
}

}  // namespace hotrow
