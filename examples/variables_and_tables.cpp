// Learns to rate items through two servers. Each item has a vector in a table, and a variable holds
// the dense weights that turn a vector into a rating.

#include <hotrow/hotrow.h>

#include <iostream>
#include <numeric>
#include <vector>

namespace {

constexpr std::size_t kDim = 8;
constexpr std::size_t kItems = 100;

float true_rating(hotrow::Key item) { return static_cast<float>(1 + item % 5); }

// Returns the mean squared error of the last step.
float train(hotrow::Client& client) {
  const hotrow::Table items =
      client.table("items", {.dim = kDim, .optimizer = hotrow::Adagrad{.lr = 0.3}});
  const hotrow::Variable weights = client.variable("weights", hotrow::kGlorotUniform,
                                                   {.shape = hotrow::Shape{kDim},
                                                    .optimizer = hotrow::Adam{.lr = 0.01},
                                                    .partitioner = hotrow::FixedShards{2}});
  const hotrow::Variable seen = client.variable("seen", hotrow::Array::scalar(std::int64_t{0}));

  std::vector<hotrow::Key> keys(kItems);
  std::iota(keys.begin(), keys.end(), 1'000'000'000'000);
  std::vector<float> dense(kDim);
  std::vector<hotrow::VariableCopy> copies = {{weights, dense}};
  float loss = 0;
  for (int step = 0; step < 100; ++step) {
    client.pull_variables(copies);
    const std::vector<float> rows = items.pull(keys);
    std::vector<float> row_gradients(rows.size());
    std::vector<float> dense_gradient(kDim);
    loss = 0;
    for (std::size_t i = 0; i < kItems; ++i) {
      const float error =
          std::inner_product(dense.begin(), dense.end(), &rows[i * kDim], -true_rating(keys[i]));
      loss += error * error / kItems;
      for (std::size_t d = 0; d < kDim; ++d) {
        row_gradients[i * kDim + d] = error * dense[d];
        dense_gradient[d] += error * rows[i * kDim + d];
      }
    }
    client.push({{items, keys, row_gradients}}, {{weights, dense_gradient}});
    seen.add(std::vector<std::int64_t>{kItems});
  }
  std::cout << "after " << seen.read().to_vector<std::int64_t>()[0]
            << " ratings, the mean squared error is " << loss << '\n';
  return loss;
}

}  // namespace

int main() {
  try {
    // These would usually be `hotrow serve` processes.
    const hotrow::Server first({.shard = 0, .shard_count = 2});
    const hotrow::Server second({.shard = 1, .shard_count = 2});
    hotrow::Client client = hotrow::connect({.servers = {first.address(), second.address()}});
    return train(client) < 0.01F ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
