// These messages declare a table, and read or replace what it holds besides its weights. They are
// rare, so their values travel in their heads, which are in host memory on any device.

#pragma once

#include "host/protocol/codec.h"
#include "host/rows/table_spec.h"
#include "hotrow/types.h"

namespace hotrow::protocol {

// Goes to shard 0 before the others.
struct Declare {
  TableSpec table;
  bool defers_optimizer = false;  // as in TableOptions
};

// Its reply is a StateChunk.
struct ScanState {
  std::uint64_t table = 0;
  std::uint64_t cursor = 0;
};

struct StateChunk {
  std::uint64_t next_cursor = 0;  // 0 at the end of the table
  std::vector<Key> keys;
  std::vector<float> state;
};

// These three changes carry out the methods of Table that have the same names.
struct AssignState {
  std::vector<Key> keys;
  std::vector<float> state;
};

struct SetSteps {
  std::uint64_t steps = 0;
};

struct Clear {
  // With this set, the shard throws what clearing would, and changes nothing.
  bool only_checks = false;
};

// Goes to every shard, and may be sent again.
struct ChangeTable {
  std::uint64_t table = 0;
  std::variant<AssignState, SetSteps, Clear> change;

  bool clears() const { return std::holds_alternative<Clear>(change); }
  bool only_checks() const {
    const auto* clear = std::get_if<Clear>(&change);
    return clear != nullptr && clear->only_checks;
  }
};

auto fields(Wire, Is<Declare> auto& m) { return std::tie(m.table, m.defers_optimizer); }
auto fields(Wire, Is<ScanState> auto& m) { return std::tie(m.table, m.cursor); }
auto fields(Wire, Is<StateChunk> auto& m) { return std::tie(m.next_cursor, m.keys, m.state); }
auto fields(Wire, Is<AssignState> auto& m) { return std::tie(m.keys, m.state); }
auto fields(Wire, Is<SetSteps> auto& m) { return std::tie(m.steps); }
auto fields(Wire, Is<Clear> auto& m) { return std::tie(m.only_checks); }
auto fields(Wire, Is<ChangeTable> auto& m) { return std::tie(m.table, m.change); }

}  // namespace hotrow::protocol
