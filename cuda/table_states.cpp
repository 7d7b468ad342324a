#include "cuda/table_states.h"

namespace hotrow::gpu {

void TableStates::add(const TableState& state) {
  refresh();
  const std::size_t used = tables_.size() * sizeof(TableState);
  if (used + sizeof(TableState) > device_.size()) {
    const std::size_t bytes = 2 * used + 64 * sizeof(TableState);
    Buffer device = allocate_device(queue_.ordinal, bytes);
    host_ = allocate_pinned(queue_.ordinal, bytes);
    queue_.copy(device.data(), device_.data(), used);
    queue_.synchronize();
    device_ = std::move(device);
  }
  queue_.copy(device_.data() + used, &state, sizeof state);
  queue_.synchronize();
  tables_.push_back({state});
}

std::size_t TableStates::row_bound(std::uint32_t table) const {
  const Known& known = tables_[table];
  return known.state.size() + (known.expected - known.expected_at_state);
}

void TableStates::start_copy() {
  if (copying_) return;
  queue_.copy(host_.data(), device_.data(), tables_.size() * sizeof(TableState));
  check(cudaEventRecord(copied_.get(), queue_.stream), "record an event");
  for (Known& known : tables_) known.expected_at_copy = known.expected;
  copying_ = true;
}

void TableStates::poll() {
  if (!copying_) return;
  const cudaError_t status = cudaEventQuery(copied_.get());
  if (status == cudaErrorNotReady) return;
  check(status, "finish queued work");
  take_copy();
}

void TableStates::refresh() {
  queue_.require_not_capturing();
  copying_ = false;  // An older copy may still land, but before this one.
  start_copy();
  queue_.synchronize();
  take_copy();
}

void TableStates::take_copy() {
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    tables_[table].state = host_.as<TableState>()[table];
    tables_[table].expected_at_state = tables_[table].expected_at_copy;
  }
  copying_ = false;
}

}  // namespace hotrow::gpu
