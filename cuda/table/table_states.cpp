#include "cuda/table/table_states.h"

#include <cstddef>
#include <cstring>

#include "cuda/runtime/allocator.h"

namespace hotrow::gpu {
namespace {

// The host has the settings that come before the counters, and no use for the step's constants.
constexpr std::size_t kCountersOffset = offsetof(TableState, rows_used);
constexpr std::size_t kCountersBytes = sizeof(TableState) - kCountersOffset;

}  // namespace

TableStates::TableStates(const Queue& queue) : queue_(queue) {
  for (Copy& copy : copies_) copy.arrived = make_event(queue.ordinal);
}

void TableStates::add(const TableState& state) {
  refresh();
  const std::size_t used = tables_.size() * sizeof(TableState);
  if (used + sizeof(TableState) > device_.size()) {
    const std::size_t bytes = 2 * used + 64 * sizeof(TableState);
    Buffer device = queue_.allocator->allocate(MemoryKind::kWorking, bytes);
    const Buffer host = queue_.allocator->allocate(MemoryKind::kPinned, bytes * copies_.size());
    for (std::size_t i = 0; i < copies_.size(); ++i)
      copies_[i].states = host.slice(i * bytes, bytes);
    queue_.copy(device.data(), device_.data(), used);
    queue_.synchronize();
    device_ = std::move(device);
  }
  queue_.copy(device_.data() + used, &state, sizeof state);
  queue_.synchronize();
  tables_.push_back({state});
}

void TableStates::set(std::uint32_t table, const TableState& state) {
  queue_.copy(on_device(table), &state, sizeof state);
  tables_[table].state = state;
  refresh();
}

std::size_t TableStates::row_bound(std::uint32_t table) const {
  const Known& known = tables_[table];
  return known.state.size() + (known.expected - known.expected_at_state);
}

void TableStates::start_copy() {
  if (started_ - taken_ == copies_.size()) return;
  Copy& copy = copies_[started_ % copies_.size()];
  copy.expected.clear();
  for (const Known& known : tables_) copy.expected.push_back(known.expected);
  if (!tables_.empty()) {
    check(cudaMemcpy2DAsync(copy.states.data(), kCountersBytes, device_.data() + kCountersOffset,
                            sizeof(TableState), kCountersBytes, tables_.size(),
                            cudaMemcpyDeviceToHost, queue_.stream),
          "copy the tables' counts");
  }
  check(cudaEventRecord(copy.arrived.get(), queue_.stream), "record an event");
  ++started_;
}

void TableStates::poll() {
  while (taken_ != started_ && has_finished(oldest().arrived.get())) take_oldest();
}

bool TableStates::await_copy() {
  if (taken_ == started_) return false;
  check(cudaEventSynchronize(oldest().arrived.get()), "finish queued work");
  take_oldest();
  return true;
}

void TableStates::refresh() {
  queue_.require_not_capturing();
  taken_ = started_;  // Older copies may still land, but before this one.
  start_copy();
  queue_.synchronize();
  take_oldest();
}

void TableStates::take_oldest() {
  const Copy& copy = oldest();
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    std::memcpy(reinterpret_cast<std::byte*>(&tables_[table].state) + kCountersOffset,
                copy.states.data() + table * kCountersBytes, kCountersBytes);
    tables_[table].expected_at_state = copy.expected[table];
  }
  ++taken_;
}

}  // namespace hotrow::gpu
