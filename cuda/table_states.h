#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/table_ref.h"

namespace hotrow::gpu {

// Owns every table's TableState, and what the host knows of them. That knowledge comes from copies
// that nobody waits for, so it lags; row_bound() allows for the lag.
class TableStates {
 public:
  explicit TableStates(const Queue& queue) : queue_(queue), copied_(make_event(queue.ordinal)) {}

  // Waits for the device, and may move the other tables' states.
  void add(const TableState& state);

  TableState* on_device(std::uint32_t table) const { return device_.as<TableState>() + table; }
  const TableState& last_known(std::uint32_t table) const { return tables_[table].state; }

  // The most rows that the table can have once queued work has run.
  std::size_t row_bound(std::uint32_t table) const;
  // Records that queued work may insert this many keys.
  void expect(std::uint32_t table, std::size_t keys) { tables_[table].expected += keys; }

  // Queues a copy to the host, unless one is on its way.
  void start_copy();
  // Takes in that copy if it has arrived.
  void poll();
  // Waits until last_known() is exact.
  void refresh();

 private:
  struct Known {
    TableState state;
    // Running totals of expect(): now, when the copy was queued, and as `state` reflects.
    std::size_t expected = 0;
    std::size_t expected_at_copy = 0;
    std::size_t expected_at_state = 0;
  };

  void take_copy();

  Queue queue_;
  OwnedEvent copied_;
  bool copying_ = false;
  Buffer device_;
  Buffer host_;
  std::vector<Known> tables_;
};

}  // namespace hotrow::gpu
