// The tests of homes share this job, which trains a table with long bags and one without.

#pragma once

#include <future>

#include "tests/support/testing.h"

namespace hotrow::test::long_bags {

using Floats = std::vector<float>;
using Keys = std::vector<Key>;

inline constexpr std::size_t kDim = 128;
inline constexpr std::size_t kStride = kDim + 3;
inline constexpr std::size_t kBags = 24;
// A shard of this size has room for a table's first steps, but not for forty.
inline constexpr std::size_t kTightMemory = 40 << 20;

// One worker's part of a step: weighted bags and single keys of one table, and keys of another.
struct Step {
  Step(std::uint32_t number, int rank) {
    Random random(number * 8 + rank);
    // Some keys recur within a step, and in other workers' steps.
    const auto draw = [&] {
      return random.below(8) == 0 ? Key{random.below(50)} : Key{number} * 700 + random.below(4000);
    };
    while (offsets.size() <= kBags) {
      for (auto left = offsets.size() == 3 ? 0 : 20 + random.below(40); left != 0; --left)
        keys.push_back(draw());
      offsets.push_back(std::ssize(keys));
    }
    std::ranges::generate(singles, draw);
    weights = random_floats(random, keys.size());
  }

  Keys keys;
  std::vector<std::int64_t> offsets{0};
  Floats weights;
  Keys singles = Keys(kBags);
  Floats pooled = Floats(kBags * kStride);
  Floats single_rows = Floats(kBags * kDim);
  Floats other_rows = Floats(kBags * 2);
};

struct Worker {
  explicit Worker(Client connected) : client(std::move(connected)) {}

  template <class Request>
  std::vector<Request> requests(Step& step) const {
    return {{bags, step.keys, step.pooled, {step.offsets, Pooling::kSqrtN, step.weights}, kStride},
            {other, step.singles, step.other_rows},
            {bags, step.singles, step.single_rows}};
  }

  // The gradients are the rows that were pulled, so a wrong row spoils the table.
  void train(std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t number = first; number < end; ++number) {
      Step step(number, client.rank());
      client.pull(requests<Lookup>(step));
      client.push(requests<Gradient>(step));
    }
    client.wait_for_step();
  }

  std::uint64_t digest() const { return bags.digest() + other.digest(); }
  std::ptrdiff_t shards_with_bags() const {
    return std::ranges::count_if(bags.shard_sizes(), [](std::uint64_t rows) { return rows != 0; });
  }

  Client client;
  Table bags = client.table("bags", {kDim, Adagrad{0.1}});
  Table other = client.table("other", {2, SGD{0.1}});
};

// Runs the body on each worker of a job, and returns the digest that it leaves.
inline std::uint64_t run_job(const Cluster& cluster, int workers,
                             const std::function<void(Worker&)>& body,
                             ClientOptions options = {.device = "cpu"}) {
  options.world_size = workers;
  std::vector<std::future<std::uint64_t>> digests;
  for (options.rank = 0; options.rank < workers; ++options.rank) {
    digests.push_back(std::async(std::launch::async, [&, options] {
      Worker worker(cluster.connect(options));
      body(worker);
      worker.client.barrier();
      const std::uint64_t digest = worker.digest();
      worker.client.barrier();
      return digest;
    }));
  }
  return digests.front().get();
}

// One shard gives no table a home.
inline std::uint64_t digest_on_one_shard(int workers, std::uint32_t steps) {
  return run_job(Cluster(1), workers, [&](Worker& worker) { worker.train(0, steps); });
}

}  // namespace hotrow::test::long_bags
