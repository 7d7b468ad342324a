#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "host/rows/table_spec.h"
#include "hotrow/hotrow.h"

namespace hotrow::test {

// A list of keys, cut into bags if there are offsets.
struct KeyList {
  std::vector<Key> keys{};
  std::vector<std::int64_t> offsets{};
  Pooling pooling = Pooling::kSum;
  std::vector<float> weights{};

  std::size_t row_count() const { return offsets.empty() ? keys.size() : offsets.size() - 1; }
};

// The nearest finite value of that precision, and of two the even one.
float rounded(float value, Precision precision);

// What a table should do, to the bit, written for plainness: a std::map and one loop per rule. It
// shares only the initializer and the hashes with the product.
class ReferenceTable {
 public:
  using Row = std::vector<float>;

  ReferenceTable(const std::string& name, const TableOptions& options, Precision payload,
                 ShardMap shards);

  std::size_t dim() const { return format_.dim; }

  // For all the keys that a pull has for this table, before their lookups.
  void begin_pull(const std::vector<Key>& keys);
  Row lookup(const KeyList& list) const;
  // Collects gradients, packed, for step().
  void add_gradients(const KeyList& list, const Row& gradients);
  void step(std::optional<double> lr);
  void assign(const std::vector<Key>& keys, const Row& rows);
  void erase(const std::vector<Key>& keys);

  TableStats stats() const { return {records_.size(), steps_, skipped_}; }
  const TableOccupancy& counts() const { return counts_; }
  std::map<Key, Row> weights() const;

 private:
  struct Use {
    std::uint64_t last_step = 0;
    // The steps in which it was pulled.
    std::set<std::uint64_t> pulls;
  };

  struct Record {
    Row weights;
    Row first_state;
    Row second_state;
  };

  Row as_sent(Row row) const;
  void give_rows(const std::set<Key>& keys);
  void evict(std::uint32_t shard, std::size_t new_rows);
  void expire();
  // With no key, to the nearest.
  Row as_stored(Row weights, std::optional<Key> key) const;
  void store_if_finite(Key key, Record next, bool is_update);
  Record updated(Record record, const Row& gradient, std::optional<double> lr) const;

  OptimizerSpec optimizer_;
  RecordFormat format_;
  RowPolicy policy_;
  Precision payload_;
  ShardMap shards_;
  std::map<Key, Record> records_;
  // Of the keys that have a record, and of those that wait for one.
  std::map<Key, Use> uses_;
  TableOccupancy counts_;
  std::map<Key, std::vector<Row>> gradients_;
  std::uint64_t steps_ = 0;
  std::uint64_t skipped_ = 0;
};

}  // namespace hotrow::test
