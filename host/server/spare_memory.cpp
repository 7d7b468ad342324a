#include "host/server/spare_memory.h"

#include <algorithm>
#include <utility>

namespace hotrow {

std::size_t SpareMemory::lack_of(std::uint32_t table) const {
  if (table >= shares_.size() || shares_[table] == 0) return 0;
  const TableOccupancy own = store_.occupancy(table);
  return shares_[table] - std::min<std::size_t>(shares_[table], own.bytes + own.host_bytes);
}

bool SpareMemory::release() {
  is_released_ = true;
  return std::exchange(held_, {}).bytes() != 0;
}

bool SpareMemory::recount() {
  std::size_t lacking = 0;
  for (std::uint32_t table = 0; table < shares_.size(); ++table) lacking += lack_of(table);
  const std::size_t before = std::exchange(held_, {}).bytes();
  MemoryBudget& budget = store_.last_budget();
  held_ = budget.charge(std::min(lacking, budget.remaining()));
  is_released_ = false;
  return held_.bytes() < before;
}

}  // namespace hotrow
