#include "host/shard/tables/shrink_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace hotrow {
namespace {

// Shrinking reads a whole table's usage, so it frees this share of the limit more than is needed.
// Then a model's many small variables take few passes.
constexpr std::size_t kExtraShare = 64;

// Returns the most rows that a table can keep room for and still free `bytes`, as need.rows() does.
std::size_t rows_that_free(const TableStore& store, const TableNeed& need, std::size_t bytes) {
  std::size_t enough = need.rows();
  std::size_t too_many = std::max(enough, store.capacity(need.table)) + 1;
  while (too_many - enough > 1) {
    const std::size_t middle = enough + (too_many - enough) / 2;
    (store.bytes_beyond(need.table, middle) >= bytes ? enough : too_many) = middle;
  }
  return enough;
}

}  // namespace

std::optional<ShrinkPlan> plan_shrinking(TableStore& store, MemoryDemand demand,
                                         std::span<const TableNeed> needs) {
  const MemoryBudget& budget = store.row_budget();
  std::size_t wanted = demand.working_bytes;
  // With a host tier the device's memory is freed by moving records there, which takes room there.
  if (&budget != &store.budget()) {
    wanted = store.bytes_to_spill(demand.working_bytes);
    if (store.budget().remaining() + wanted < demand.working_bytes) return std::nullopt;
  }
  wanted += demand.table_bytes;

  std::multimap<std::size_t, TableNeed, std::greater<>> by_offer;
  std::size_t offered = 0;
  for (const TableNeed& need : needs) {
    if (need.arriving != 0 && need.rows() > store.capacity(need.table)) {
      wanted += store.bytes_to_hold(need.table, need.rows());
    } else if (need.surplus != 0) {
      const std::size_t offer = std::min(need.surplus, store.bytes_beyond(need.table, need.rows()));
      if (offer != 0) by_offer.emplace(offer, need);
      offered += offer;
    }
  }
  if (wanted <= budget.remaining()) return ShrinkPlan{};
  const std::size_t lacking = wanted - budget.remaining();
  if (lacking > offered) return std::nullopt;

  // The extra comes only from memory that is left over, and so never empties a table.
  const std::size_t taken =
      lacking + std::min(budget.limit() / kExtraShare, (offered - lacking) / 8);
  const double share = static_cast<double>(taken) / static_cast<double>(offered);
  ShrinkPlan plan{.cuts = {}, .free_bytes = budget.remaining() + taken};
  for (const auto& [offer, need] : by_offer) {
    const auto bytes = static_cast<std::size_t>(std::ceil(static_cast<double>(offer) * share));
    plan.cuts.push_back({need, rows_that_free(store, need, bytes)});
  }
  return plan;
}

}  // namespace hotrow
