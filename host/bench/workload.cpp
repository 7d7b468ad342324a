#include "host/bench/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "host/base/random.h"
#include "host/rows/bucket.h"
#include "host/rows/precision.h"
#include "host/rows/table_spec.h"

namespace hotrow::bench {
namespace {

std::vector<double> cumulative_weights(const Workload& workload) {
  std::vector<double> sums(workload.rows);
  double sum = 0;
  for (std::uint32_t rank = 0; rank < workload.rows; ++rank) {
    sums[rank] = sum += std::pow(rank + 1.0, -workload.zipf);
  }
  return sums;
}

// The ranks are shuffled, so that popular rows are not neighbours in memory.
std::vector<std::uint32_t> rows_by_rank(std::uint32_t count, std::uint32_t table) {
  std::vector<std::uint32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  Random random(table);
  for (std::uint32_t i = 1; i < count; ++i) std::swap(rows[i], rows[random.below(i + 1)]);
  return rows;
}

}  // namespace

TableOptions Workload::table_options() const {
  return {.dim = static_cast<int>(dim),
          .optimizer = make_optimizer(optimizer, kLearningRate),
          .policy = policy};
}

Key key_of(std::uint32_t table, std::uint32_t row) {
  return static_cast<Key>(mix(std::uint64_t{table} << 32 | row));
}

Batches::Batches(const Workload& workload, std::uint32_t worker)
    : workload_(workload), rows_(workload.batches * workload.ids_per_step()) {
  const std::vector<double> sums = cumulative_weights(workload);
  Random random(~std::uint64_t{worker});
  for (std::size_t table = 0; table < workload.tables; ++table) {
    const auto by_rank = rows_by_rank(workload.rows, static_cast<std::uint32_t>(table));
    for (std::size_t batch = 0; batch < workload.batches; ++batch) {
      const std::size_t first = (batch * workload.tables + table) * workload.batch;
      for (std::uint32_t& row : std::span(rows_).subspan(first, workload.batch)) {
        const double drawn = static_cast<double>(random.bits() >> 11) * 0x1p-53 * sums.back();
        row =
            by_rank[static_cast<std::size_t>(std::ranges::lower_bound(sums, drawn) - sums.begin())];
      }
    }
  }
}

std::vector<Key> Batches::keys() const {
  std::vector<Key> keys(rows_.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    keys[i] = key_of(static_cast<std::uint32_t>(i / workload_.batch % workload_.tables), rows_[i]);
  }
  return keys;
}

double Batches::distinct_ids() const {
  std::vector<std::size_t> last_seen_in(workload_.rows, rows_.size());
  double distinct = 0;
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const std::size_t list = i / workload_.batch;
    if (std::exchange(last_seen_in[rows_[i]], list) != list) ++distinct;
  }
  return distinct / workload_.batches;
}

std::vector<float> fixed_gradients(const Workload& workload) {
  Random random(0);
  std::vector<float> gradients(workload.ids_per_step() * workload.dim);
  for (float& value : gradients) value = random.uniform(-0.01F, 0.01F);
  return gradients;
}

double memory_floor_bytes(const Workload& workload, double distinct_ids) {
  const double row = sizeof(float) * static_cast<double>(workload.dim);
  const double record =
      sizeof(float) *
      static_cast<double>(record_format(make_table_spec("any", workload.table_options())).floats);
  const auto ids = static_cast<double>(workload.ids_per_step());
  return ids * 2 * (sizeof(Key) + row) + distinct_ids * (2 * sizeof(Bucket) + row + 2 * record);
}

double wire_bytes(const Workload& workload, double distinct_ids, Precision payload) {
  return distinct_ids * 2 *
         static_cast<double>(sizeof(Key) + bytes_per_value(payload) * workload.dim);
}

}  // namespace hotrow::bench
