#include "host/train/dense/dense_optimizer.h"

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(DenseOnServers, IsPulledEveryFewStepsAndFollowsItsOwnGradientsBetween) {
  const Cluster cluster(1);
  const ClientOptions options{.device = "cpu", .updates = Updates::kAsync};
  Client client = cluster.connect(options);
  const auto device = open_device("cpu");
  const auto ops = make_dense_ops(*device);
  nn::Network network(*device, *ops, 1, 0);
  network.add_parameter(1, 1, 0);
  network.finish();
  train::Settings settings;
  settings.dense = train::DenseMode::kServer;
  settings.dense_pull_steps = 3;
  settings.dense_lr = 1;
  const auto optimizer =
      train::make_dense_optimizer(settings, *device, *ops, network, client, options);

  std::vector<int> pulled_before;
  for (int batch = 0; batch < 8; ++batch) {
    const std::uint64_t received = client.traffic().received;
    optimizer->before_forward(false);
    if (client.traffic().received != received) pulled_before.push_back(batch);
    EXPECT_NEAR(network.state()(0, 0), -batch,
                1e-4);  // On a steady gradient, Adam moves by its rate.
    network.gradients()(0, 0) = 1;
    client.push({}, optimizer->gradients_to_push());
    optimizer->step();
  }
  EXPECT_THAT(pulled_before, testing::ElementsAre(0, 3, 6));
}

TEST(TrainingSchedule, RisesAndThenFalls) {
  train::Settings settings;
  settings.warmup_steps = 4;
  const auto rates = [&] {
    std::vector<double> all;
    for (const std::uint64_t version : {0, 3, 4, 6, 10, 99})
      all.push_back(settings.schedule(12)(version));
    return all;
  };
  EXPECT_THAT(rates(), testing::ElementsAre(3, 12, 12, 12, 12, 12));
  settings.decay_steps = 6;
  settings.decay = train::Decay::kLinear;
  EXPECT_THAT(rates(), testing::Pointwise(testing::DoubleNear(1e-9), {3, 12, 12, 8, 0, 0}));
  settings.decay = train::Decay::kCosine;
  EXPECT_THAT(rates(), testing::Pointwise(testing::DoubleNear(1e-9), {3, 12, 12, 9, 0, 0}));
}

}  // namespace
}  // namespace hotrow::test
