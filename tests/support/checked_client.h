#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/reference_table.h"
#include "tests/support/testing.h"

namespace hotrow::test {

// Where a call's spans lie.
struct SpanPlacement {
  bool on_host = false;
  // Floats between rows, and before the first.
  std::size_t gap = 0;
  std::size_t shift = 0;
};

// One table's part in a call.
struct Use {
  std::size_t table = 0;
  KeyList list;
  std::vector<float> gradients{};
  SpanPlacement placement{};
};

// Does everything both to a client and to reference tables, and fails the test where they differ
// in any bit.
class CheckedClient {
 public:
  // `payload` and `shards` are the client's.
  CheckedClient(Client client, Precision payload, ShardMap shards);

  // Returns the number by which a Use names it.
  std::size_t declare(const TableOptions& options);
  const Table& table(std::size_t number) const { return tables_[number]; }

  void pull(const std::vector<Use>& uses) { lookup(uses, true); }
  void read(const std::vector<Use>& uses) { lookup(uses, false); }
  void push(const std::vector<Use>& uses, std::optional<double> lr = {});
  void assign(std::size_t table, const std::vector<Key>& keys, const std::vector<float>& rows);
  void erase(std::size_t table, const std::vector<Key>& keys);

  // Compares every table's counters and all of its rows.
  void compare_contents();

 private:
  struct Placed;

  void lookup(const std::vector<Use>& uses, bool insert);
  Placed place(const Use& use, const std::vector<float>& rows);

  Client client_;
  Precision payload_;
  ShardMap shards_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Device> host_;
  std::vector<Table> tables_;
  std::vector<ReferenceTable> references_;
};

}  // namespace hotrow::test
