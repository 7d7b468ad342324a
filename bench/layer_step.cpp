// Times from C++ the step that bench/peers/layer_speed.py times from PyTorch, and prints its median
// seconds. The file holds int64 ids by batch, feature and sample.
//
// Usage: layer_step FILE FEATURES BATCH DIM STEPS

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "host/base/buffer.h"
#include "host/base/deadline.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

std::vector<Key> read_keys(const std::string& path) {
  std::vector<Key> keys(std::filesystem::file_size(path) / sizeof(Key));
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(keys.data()),
            static_cast<std::streamsize>(keys.size() * sizeof(Key)));
  require(file.good(), "cannot read {}", path);
  return keys;
}

double median_step(std::span<const Key> keys, std::size_t features, std::size_t batch,
                   std::size_t dim, std::size_t steps) {
  const std::size_t batches = keys.size() / (features * batch);
  require(batches != 0, "the file holds no whole batch");
  Client client({.device = "cpu", .threads = 1});
  const std::size_t width = features * dim;
  // Large buffers of this kind get huge pages.
  const Buffer memory = allocate_host(2 * batch * width * sizeof(float));
  const std::span rows(memory.as<float>(), batch * width);
  const std::span slopes(rows.data() + rows.size(), rows.size());
  std::ranges::fill(slopes, 1e-3F);
  std::vector<Lookup> lookups;
  std::vector<Gradient> gradients;
  for (std::size_t i = 0; i < features; ++i) {
    const Table table = client.table(std::to_string(i), {static_cast<int>(dim), Adagrad{0.01}});
    lookups.push_back({table, {}, rows.subspan(i * dim), {}, width});
    gradients.push_back({table, {}, slopes.subspan(i * dim), {}, width});
  }
  std::vector<double> seconds;
  // The first pass over the batches makes the rows.
  for (std::size_t step = 0; step < batches + steps; ++step) {
    for (std::size_t i = 0; i < features; ++i)
      lookups[i].keys = gradients[i].keys =
          keys.subspan((step % batches * features + i) * batch, batch);
    const Clock::time_point start = Clock::now();
    client.pull(lookups);
    client.push(gradients);
    if (step >= batches) seconds.push_back(seconds_since(start));
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  using namespace hotrow;
  try {
    const auto count = [&](int place) {
      const std::size_t value = argc == 6 ? parse_number<std::size_t>(argv[place]).value_or(0) : 0;
      require(value != 0, "usage: layer_step FILE FEATURES BATCH DIM STEPS");
      return value;
    };
    const std::size_t features = count(2);
    std::cout << bench::median_step(bench::read_keys(argv[1]), features, count(3), count(4),
                                    count(5))
              << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
