// TableStates owns every table's TableState, and the host's copies of them. Nobody waits for those
// copies, so they lag; row_bound() allows for the lag.

#pragma once

#include <array>
#include <vector>

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"
#include "host/base/buffer.h"

namespace hotrow::gpu {

class TableStates {
 public:
  explicit TableStates(const Queue& queue);

  // Waits for the device, and may move the other tables' states.
  void add(const TableState& state);
  // Waits for the device.
  void set(std::uint32_t table, const TableState& state);
  TableState* on_device(std::uint32_t table) const { return device_.as<TableState>() + table; }

  const TableState& last_known(std::uint32_t table) const { return tables_[table].state; }
  // Returns the most rows that the table can have once queued work has run.
  std::size_t row_bound(std::uint32_t table) const;
  // Records that queued work may insert this many keys.
  void expect(std::uint32_t table, std::size_t keys) { tables_[table].expected += keys; }

  // Queues a copy to the host, unless many are on their way.
  void start_copy();
  // Updates last_known() from the copies that have arrived.
  void poll();
  // Waits for only the oldest copy, so that the device stays busy. Returns false if there is none.
  bool await_copy();
  // Waits until last_known() is exact.
  void refresh();

 private:
  struct Known {
    TableState state;
    // The totals of expect(), now and when the copy of `state` was queued.
    std::size_t expected = 0;
    std::size_t expected_at_state = 0;
  };

  struct Copy {
    OwnedEvent arrived;
    Buffer states;
    std::vector<std::size_t> expected;  // by table, when it was queued
  };

  Copy& oldest() { return copies_[taken_ % copies_.size()]; }
  void take_oldest();

  Queue queue_;
  Buffer device_;
  std::vector<Known> tables_;
  std::array<Copy, 8> copies_;  // a ring
  std::size_t started_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace hotrow::gpu
