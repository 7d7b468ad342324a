// Learns user and item vectors whose dot products give ratings. The tables live in this process,
// on a GPU if there is one, or on the servers in $HOTROW_SERVERS.

#include <hotrow/hotrow.h>

#include <cmath>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

namespace {

constexpr std::size_t kDim = 8;
constexpr std::size_t kBatch = 256;

float rating(hotrow::Key user, hotrow::Key item) {
  return std::cos(static_cast<float>(user - item));
}

// Returns the mean squared error of the last step.
float train() {
  hotrow::Client client = hotrow::connect();
  const hotrow::TableOptions options{.dim = kDim, .optimizer = hotrow::Adagrad{.lr = 0.1}};
  const hotrow::Table users = client.table("users", options);
  const hotrow::Table items = client.table("items", options);

  std::minstd_rand random(1);
  std::uniform_int_distribution<hotrow::Key> any_id(0, 199);
  std::vector<hotrow::Key> user_ids(kBatch);
  std::vector<hotrow::Key> item_ids(kBatch);
  std::vector<float> user_rows(kBatch * kDim);
  std::vector<float> item_rows(kBatch * kDim);
  std::vector<float> user_gradients(kBatch * kDim);
  std::vector<float> item_gradients(kBatch * kDim);

  float error = 0;
  for (int step = 0; step < 200; ++step) {
    for (hotrow::Key& id : user_ids) id = any_id(random);
    for (hotrow::Key& id : item_ids) id = any_id(random);
    client.pull({{users, user_ids, user_rows}, {items, item_ids, item_rows}});

    error = 0;
    for (std::size_t i = 0; i < kBatch; ++i) {
      const float* user = &user_rows[i * kDim];
      const float* item = &item_rows[i * kDim];
      const float miss =
          std::inner_product(user, user + kDim, item, -rating(user_ids[i], item_ids[i]));
      error += miss * miss / kBatch;
      for (std::size_t j = 0; j < kDim; ++j) {
        user_gradients[i * kDim + j] = miss * item[j];
        item_gradients[i * kDim + j] = miss * user[j];
      }
    }
    client.push({{users, user_ids, user_gradients}, {items, item_ids, item_gradients}});
  }
  std::cout << users.size() << " users and " << items.size() << " items on " << client.device()
            << ", mean squared error " << error << '\n';
  return error;
}

}  // namespace

int main() {
  try {
    return train() < 0.01 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
