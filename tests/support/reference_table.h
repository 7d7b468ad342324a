#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/core/table_spec.h"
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

// The nearest value of that precision, and of two the even one.
float rounded(float value, Precision precision);

// What a table should do, to the bit, written for plainness: a std::map and one loop per rule. It
// shares only the initializer with the product.
class ReferenceTable {
 public:
  using Row = std::vector<float>;

  ReferenceTable(const std::string& name, const TableOptions& options, Precision payload);

  std::size_t dim() const { return format_.dim; }

  Row lookup(const KeyList& list, bool insert);
  // Collects gradients, packed, for step().
  void add_gradients(const KeyList& list, const Row& gradients);
  void step(std::optional<double> lr);
  void assign(const std::vector<Key>& keys, const Row& rows);
  void erase(const std::vector<Key>& keys);

  TableStats stats() const { return {records_.size(), steps_, skipped_}; }
  std::map<Key, Row> weights() const;

 private:
  struct Record {
    Row weights;
    Row first_state;
    Row second_state;
  };

  Row as_sent(Row row) const;
  Record& find_or_insert(Key key);
  void store_if_finite(Key key, const Record& next);
  Record updated(Record record, const Row& gradient, std::optional<double> lr) const;

  OptimizerSpec optimizer_;
  RecordFormat format_;
  Precision payload_;
  std::map<Key, Record> records_;
  std::map<Key, std::vector<Row>> gradients_;
  std::uint64_t steps_ = 0;
  std::uint64_t skipped_ = 0;
};

}  // namespace hotrow::test
