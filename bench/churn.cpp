// Streams new ids through a table on the CPU that is held to a memory budget, and reports how its
// rate and the process's memory compare with those at the start.
//
// Usage: churn [MEBIBYTES [TIMES_THE_CAPACITY]]

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "host/base/deadline.h"
#include "host/base/text.h"
#include "host/bench/measurement.h"
#include "host/rows/hash.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

constexpr int kChurnDim = 16;
constexpr std::size_t kChurnBatch = 4096;

class IdStream {
 public:
  IdStream(std::size_t memory, Eviction eviction)
      : client_({.device = "cpu", .threads = 1, .memory = memory}),
        table_(client_.table(
            "t", {.dim = kChurnDim, .optimizer = Adagrad{}, .policy = {.eviction = eviction}})) {}

  const Table& table() const { return table_; }

  // Takes steps until that holds, and returns their ids per second.
  double run_until(const std::function<bool(std::uint64_t ids)>& is_over) {
    const Clock::time_point start = Clock::now();
    std::uint64_t ids = 0;
    for (; !is_over(ids); ids += kChurnBatch) {
      for (Key& key : keys_) key = static_cast<Key>(mix(++last_id_));
      table_.pull(keys_, rows_);
      client_.push({{table_, keys_, rows_}});
    }
    return static_cast<double>(ids) / seconds_since(start);
  }

 private:
  Client client_;
  Table table_;
  std::uint64_t last_id_ = 0;
  std::vector<Key> keys_ = std::vector<Key>(kChurnBatch);
  std::vector<float> rows_ = std::vector<float>(kChurnBatch * kChurnDim);
};

void report_churn(const char* name, Eviction eviction, std::size_t memory, std::size_t rounds) {
  const auto before = resident_bytes();
  IdStream stream(memory, eviction);
  const double filling =
      stream.run_until([&](std::uint64_t) { return stream.table().occupancy().evicted != 0; });
  const std::uint64_t capacity = stream.table().size() + stream.table().occupancy().evicted;
  std::vector<double> rates;
  double resident = 0;
  while (rates.size() < rounds) {
    rates.push_back(stream.run_until([&](std::uint64_t ids) { return ids >= capacity; }));
    resident = std::max(resident, resident_bytes() - before);
  }
  // Medians of the first and last tenth, since a shared machine's speed wanders.
  const auto tenth = static_cast<std::ptrdiff_t>(ceil_div<std::size_t>(rounds, 10));
  std::sort(rates.begin(), rates.begin() + tenth);
  std::sort(rates.end() - tenth, rates.end());
  const double first = *(rates.begin() + tenth / 2);
  const double last = *(rates.end() - tenth + tenth / 2);
  fmt::print(
      "{}: {} rows; M ids/s: {:.2f} while filling, {:.2f} once full, {:.2f} at the end; "
      "first over last {:.2f}; resident memory {:.3f} of the budget\n",
      name, capacity, filling / 1e6, first / 1e6, last / 1e6, first / last,
      resident / static_cast<double>(memory));
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  using namespace hotrow;
  const auto argument = [&](int index, std::size_t otherwise) {
    return index < argc ? parse_number<std::size_t>(argv[index]).value_or(0) : otherwise;
  };
  try {
    const std::size_t memory = argument(1, 256) << 20;
    const std::size_t rounds = argument(2, 100);
    if (memory == 0 || rounds == 0) throw InvalidArgument("usage: churn [MEBIBYTES [TIMES]]");
    bench::report_churn("lru", Eviction::kLeastRecent, memory, rounds);
    bench::report_churn("lfu", Eviction::kLeastFrequent, memory, rounds);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
