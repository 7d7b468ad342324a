// These messages declare, open, search and alter a table, and read or replace what it holds besides
// its weights. Their values travel in their heads, which are in host memory on any device.

#pragma once

#include "host/protocol/codec.h"
#include "host/rows/ranking.h"
#include "host/rows/table_spec.h"
#include "hotrow/types.h"

namespace hotrow::protocol {

// Goes to shard 0 before the others.
struct Declare {
  TableSpec table;
  bool defers_optimizer = false;  // as in TableOptions
};

// Its reply is the names of the tables, in order, without those of sightings.
struct ListTables {};

// Its reply is an OpenedTable.
struct OpenTable {
  std::string name;
};

struct OpenedTable {
  TableSpec spec;
  // These two are rules of the job, which a read-only client is not told otherwise.
  Sharding sharding = Sharding::kHash;
  bool may_have_home = false;
};

// One TopK may have this many queries, and this many values in its queries or in its results.
inline constexpr std::size_t kMaxQueries = 1024;
inline constexpr std::size_t kMaxTopKValues = std::size_t{1} << 20;

// Searches some of a table, from `cursor` on. Its reply is a TopKProgress.
struct TopK {
  std::uint64_t table = 0;
  std::uint32_t k = 0;
  std::vector<float> queries{};
  // For each query, a row that is known to be no better than the last of its best.
  std::vector<ScoredKey> floors{};
  std::uint64_t cursor = 0;
};

struct TopKProgress {
  std::uint64_t next_cursor = 0;  // 0 at the end of the table
  // These are the best of the rows that were searched, except any that a floor beats.
  std::vector<Candidate> best{};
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

// These three carry out the methods of Table that have the same names.
struct Drop {};

struct Rename {
  std::string name;
};

struct Resize {
  std::uint32_t dim = 0;
};

using Alteration = std::variant<Drop, Rename, Resize, OptimizerSpec, RowPolicy>;

// Goes to every shard, a stage at a time. A shard whose table is as asked already does nothing, so
// an alteration that was cut short can be made again. Its reply is a bool: whether the stage is
// done.
struct AlterTable {
  enum class Stage : std::uint8_t {
    kCheck,
    kPrepare,  // copies the rows, if their records need another layout
    kCommit,   // goes to shard 0 last, since that is where clients open a table
    kCancel,
  };

  std::string name;
  Alteration change;
  Stage stage = Stage::kCheck;

  bool drops() const { return std::holds_alternative<Drop>(change); }
};

auto fields(Wire, Is<Drop> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<Rename> auto& m) { return std::tie(m.name); }
auto fields(Wire, Is<Resize> auto& m) { return std::tie(m.dim); }
auto fields(Wire, Is<AlterTable> auto& m) { return std::tie(m.name, m.change, m.stage); }
auto fields(Wire, Is<Declare> auto& m) { return std::tie(m.table, m.defers_optimizer); }
auto fields(Wire, Is<ListTables> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<OpenTable> auto& m) { return std::tie(m.name); }
auto fields(Wire, Is<OpenedTable> auto& m) { return std::tie(m.spec, m.sharding, m.may_have_home); }
auto fields(Wire, Is<ScoredKey> auto& m) { return std::tie(m.score, m.key); }
auto fields(Wire, Is<Candidate> auto& m) { return std::tie(m.query, m.row); }
auto fields(Wire, Is<TopK> auto& m) {
  return std::tie(m.table, m.k, m.queries, m.floors, m.cursor);
}
auto fields(Wire, Is<TopKProgress> auto& m) { return std::tie(m.next_cursor, m.best); }
auto fields(Wire, Is<ScanState> auto& m) { return std::tie(m.table, m.cursor); }
auto fields(Wire, Is<StateChunk> auto& m) { return std::tie(m.next_cursor, m.keys, m.state); }
auto fields(Wire, Is<AssignState> auto& m) { return std::tie(m.keys, m.state); }
auto fields(Wire, Is<SetSteps> auto& m) { return std::tie(m.steps); }
auto fields(Wire, Is<Clear> auto& m) { return std::tie(m.only_checks); }
auto fields(Wire, Is<ChangeTable> auto& m) { return std::tie(m.table, m.change); }

}  // namespace hotrow::protocol
