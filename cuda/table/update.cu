#include <set>

#include "cuda/table/record_sink.cuh"

namespace hotrow::gpu {
namespace {

__global__ void begin_step(BatchRef batch, const TableRef* tables, std::uint32_t count) {
  if (batch.is_refused()) return;
  for_each_index(count, [&](std::uint32_t i) {
    TableState& state = *tables[i].state;
    state.step = step_constants(state.optimizer, ++state.steps, tables[i].lr);
  });
}

}  // namespace

void update_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    float scale) {
  const auto count = static_cast<std::uint32_t>(tables.on_host.size());
  launch(batch.queue(), begin_step, grid_for(count), batch.ref(), tables.on_device, count);
  std::set<OptimizerKind> kinds;
  for (const TableRef& table : tables.on_host) kinds.insert(table.optimizer);
  for (const OptimizerKind kind : kinds) {
    with_rule(kind, [&]<class Rule>(Rule) {
      reduce_into_records<Rule>(batch, plan, tables, kind, scale);
    });
  }
  update_narrow_records(batch, plan, tables, scale);
  change_general_records(batch, plan, tables, scale);
}

void assign_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables) {
  reduce_into_records<AssignRule>(batch, plan, tables, {}, 1);
  change_general_records(batch, plan, tables, std::nullopt);
}

}  // namespace hotrow::gpu
