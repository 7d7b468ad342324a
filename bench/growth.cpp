// Grows a table on the CPU with calls of only new ids, and compares the longest with the median.
//
// Usage: growth [ROWS]

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include "host/base/deadline.h"
#include "host/base/text.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

void report_growth(std::size_t rows) {
  constexpr std::size_t kKeys = 8192;
  constexpr int kDim = 4;
  Client client({.device = "cpu", .threads = 1});
  const Table table = client.table("t", {kDim, Adagrad{}});
  std::vector<Key> keys(kKeys);
  std::vector<float> values(kKeys * kDim);
  std::vector<double> seconds;
  for (std::size_t first = 0; first < rows; first += kKeys) {
    std::iota(keys.begin(), keys.end(), static_cast<Key>(first));
    const Clock::time_point start = Clock::now();
    client.pull({{table, keys, values}});
    seconds.push_back(seconds_since(start));
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  std::cout << fmt::format(
      "Up to {} rows, the median pull takes {:.2f} ms and the longest {:.1f} times as long\n",
      table.size(), 1000 * median, seconds.back() / median);
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  using namespace hotrow;
  try {
    const std::size_t rows = argc > 1 ? parse_number<std::size_t>(argv[1]).value_or(0) : 50'000'000;
    if (rows == 0) throw InvalidArgument("usage: growth [ROWS]");
    bench::report_growth(rows);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
