// Coordinators, with threads for workers.

#include <atomic>
#include <list>
#include <map>
#include <ranges>
#include <thread>

#include "host/tasks/dispatcher.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

// Three workers and two servers.
class CoordinatorTest : public testing::Test {
 protected:
  void start(CoordinatorOptions options = {}, std::size_t workers = 3) {
    options.address = coordinator_.emplace(options, functions).address();
    for (std::size_t count = 0; count < workers; ++count)
      workers_.emplace_back(
          [this, options](const std::stop_token& stop) { work_for(options, functions, stop); });
    for (const Deadline deadline(60s); coordinator().worker_count() < workers;) {
      ASSERT_FALSE(deadline.passed());
      std::this_thread::sleep_for(1ms);
    }
  }

  Coordinator& coordinator() { return coordinator_.value(); }  // NOLINT(*-optional-access)
  Client connect_async() const {
    return cluster_.connect({.device = "cpu", .updates = Updates::kAsync});
  }
  PerWorker<Client> add_client() {
    return functions.per_worker([this] { return connect_async(); });
  }
  static Variable counter(Client& client) {
    return client.variable("counter", Array::scalar(std::int64_t{0}));
  }

  // A worker that takes one task, and then falls silent or hangs up.
  std::unique_ptr<transport::Connection> take_a_task() {
    const Deadline deadline(60s);
    auto connection = transport::Connection::open(
        transport::make_socket_thread(),
        {coordinator().address(), "it", {protocol::kCoordinatorService}}, deadline);
    const Message beat{protocol::encode(protocol::TaskBeat{"a doomed host"})};
    while (!protocol::decode<protocol::CoordinatorReply>(
                await_reply(connection->request(beat), "it", deadline).head)
                .task) {
      std::ignore = coordinator().done();
    }
    return connection;
  }

  void add_worker() {
    workers_.emplace_back([this, address = coordinator().address()](const std::stop_token& stop) {
      work_for({.address = address}, functions, stop);
    });
  }

  // A dense layer of 10 by 10 that learns 10 samples in batches of 2, by mean squared error.
  void define_steps(bool normalizes) {
    const PerWorker<Client> client = add_client();
    const PerWorker<std::size_t> next = functions.per_worker([] { return std::size_t{0}; });
    functions.define("steps", [=](const std::string& count) {
      float loss = 0;
      for (int step = std::stoi(count); step != 0; --step, *next += 2)
        loss = dense_step(*client, *next % 10, normalizes);
      return std::to_string(loss);
    });
  }

  static Variable kernel(Client& client) {
    return client.variable(
        "kernel", kGlorotUniform,
        {.shape = Shape{10, 10}, .optimizer = SGD{0.01}, .partitioner = FixedShards{2}});
  }

  static float dense_step(Client& client, std::size_t first, bool normalizes) {
    std::vector<float> weights(100);
    std::vector<VariableCopy> copies = {{kernel(client), weights}};
    client.pull_variables(copies);
    Random random(first);
    std::vector<float> inputs(20);
    std::ranges::generate(inputs, [&] { return random.uniform(); });
    if (normalizes) normalize(client, inputs);
    std::vector<float> gradient(100);
    float loss = 0;
    for (std::size_t cell = 0; cell < inputs.size(); ++cell) {
      const std::span<const float> sample(&inputs[cell / 10 * 10], 10);
      float error = -random.uniform();
      for (std::size_t i = 0; i < 10; ++i) error += sample[i] * weights[i * 10 + cell % 10];
      for (std::size_t i = 0; i < 10; ++i) gradient[i * 10 + cell % 10] += sample[i] * error / 10;
      loss += error * error / 20;
    }
    client.push({}, {{copies.front().variable, gradient}});
    return loss;
  }

  // Keeps a moving mean, with a momentum of 0.8, in a variable that no optimizer trains.
  static void normalize(Client& client, std::vector<float>& inputs) {
    const Variable moving = client.variable("moving_mean", Zeros{}, {.shape = Shape{10}});
    std::vector<float> change = moving.read().to_vector<float>();
    for (std::size_t i = 0; i < 10; ++i) {
      const float mean = (inputs[i] + inputs[10 + i]) / 2;
      change[i] = 0.2F * (mean - change[i]);
      inputs[10 + i] = -(inputs[i] = inputs[i] < mean ? -1 : 1);
    }
    moving.add(change);
  }

  std::uint64_t updates() const {
    Client client = connect_async();
    return client.version();
  }

  Functions functions;

 private:
  Cluster cluster_{2};
  std::list<std::jthread> workers_;
  std::optional<Coordinator> coordinator_;
};

TEST_F(CoordinatorTest, TasksWithOneAffinityStayWithOneWorker) {
  functions.define("who", [](const std::string&) {
    return std::to_string(std::hash<std::thread::id>()(std::this_thread::get_id()));
  });
  start();
  std::map<std::string, int> counts;
  for (int task = 0; task < 30; ++task) ++counts[coordinator().schedule("who", "", 7).get()];
  // A worker that is held up for a second loses its claim.
  EXPECT_GE(std::ranges::max(counts | std::views::values), 25);
}

TEST_F(CoordinatorTest, FitLowersTheLossOverTenEpochsOfTenSteps) {
  define_steps(false);
  start();
  std::vector<std::uint32_t> epochs;
  std::vector<float> losses;
  const auto record = [&](std::uint32_t epoch, const std::vector<std::string>& results) {
    epochs.push_back(epoch);
    losses.push_back(0);
    for (const std::string& loss : results) losses.back() += std::stof(loss) / 10;
  };
  coordinator().fit(
      {.function = "steps", .epochs = 10, .steps_per_epoch = 10, .on_epoch_end = record});
  EXPECT_THAT(epochs, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_LE(losses.front(), 2);
  EXPECT_LT(losses.back(), losses.front());
  EXPECT_EQ(updates(), 100U);
}

TEST_F(CoordinatorTest, FitTakesSeveralStepsPerTaskAndNeedsStepsPerEpoch) {
  define_steps(true);
  start();
  FitOptions options{.function = "steps", .epochs = 10};
  EXPECT_THAT([&] { coordinator().fit(options); }, fails_with<InvalidArgument>("steps_per_epoch"));
  options.steps_per_epoch = 10;
  coordinator().fit(options);
  EXPECT_EQ(updates(), 100U);
  options.steps_per_task = 10;
  coordinator().fit(options);
  EXPECT_EQ(updates(), 200U);
}

TEST_F(CoordinatorTest, FitEndsItsTasksAtEpochsAndEvaluations) {
  functions.define("echo", [](const std::string& argument) { return argument; });
  start();
  using Results = std::vector<std::string>;
  std::vector<std::pair<std::uint64_t, Results>> seen;
  const auto record = [&](std::uint64_t at, const Results& results) {
    seen.emplace_back(at, results);
  };
  coordinator().fit({"echo", 2, 10, 4, record, 15, "echo", 2, record});
  EXPECT_THAT(seen, ElementsAre(testing::Pair(0, Results{"4", "4", "2"}),
                                testing::Pair(15, Results{"0", "1"}),
                                testing::Pair(1, Results{"4", "1", "4", "1"})));
}

TEST_F(CoordinatorTest, TenIncrementsLeaveTen) {
  functions.define("increment", [client = add_client()](const std::string&) {
    counter(*client).add(Array::scalar(std::int64_t{1}).view());
    return "";
  });
  start();
  for (int task = 0; task < 10; ++task) coordinator().schedule("increment");
  coordinator().join();
  EXPECT_TRUE(coordinator().done());
  Client client = connect_async();
  EXPECT_EQ(counter(client).read(), Array::scalar(std::int64_t{10}));
}

TEST_F(CoordinatorTest, EachWorkerBuildsItsOwnVocabulary) {
  static std::atomic<int> built = 0;
  const auto vocabulary = functions.per_worker([] {
    ++built;
    return std::map<std::string, std::string>{{"earth", "0"}, {"wind", "1"}};
  });
  functions.define("id", [=](const std::string& word) { return vocabulary->at(word); });
  const int before = built;
  start();
  EXPECT_EQ(coordinator().schedule("id", "wind").get(), "1");
  EXPECT_EQ(built - before, 3);
}

TEST_F(CoordinatorTest, RunningOnTheCoordinatorWarnsUnlessAllowed) {
  const auto items = functions.per_worker([] { return key_range(0, 8); });
  functions.define("step", [=, client = add_client()](const std::string&) {
    const Array one = client->variable("v", Array::scalar(std::int64_t{1})).read();
    return std::to_string(one.to_vector<std::int64_t>().front() + items->front());
  });
  for (const bool is_allowed : {false, true}) {
    start({.allow_local_runs = is_allowed}, 0);
    const auto expect_warning = [&] {
      EXPECT_EQ(testing::internal::GetCapturedStderr().find("schedule()") == std::string::npos,
                is_allowed);
    };
    testing::internal::CaptureStderr();
    EXPECT_EQ(coordinator().run("step"), "1");
    expect_warning();
    testing::internal::CaptureStderr();
    EXPECT_EQ(coordinator().reduce(Aggregation::kSum, std::array{1.0, 2.0}), 3);
    expect_warning();
  }
}

TEST_F(CoordinatorTest, APerWorkerDatasetCannotBeReadOnTheCoordinator) {
  const auto copied = functions.per_worker([dataset = key_range(0, 3)] { return dataset; });
  const auto made = functions.per_worker([] { return key_range(0, 3); });
  start();
  EXPECT_THAT([&] { std::ignore = copied->begin(); }, fails_with<InvalidArgument>("schedule"));
  EXPECT_THAT([&] { std::ignore = made->begin(); }, fails_with<InvalidArgument>("schedule"));
}

TEST_F(CoordinatorTest, AnErrorIsThrownOnceAndCancelsWhatIsQueued) {
  functions.define("fail", [](const std::string&) -> std::string { throw IoError("no luck"); });
  functions.define("echo", [](const std::string& argument) { return argument; });
  start({}, 0);
  const Future failing = coordinator().schedule("fail");
  const Future queued = coordinator().schedule("echo");
  EXPECT_FALSE(coordinator().done());
  add_worker();
  EXPECT_THAT([&] { coordinator().join(); }, fails_with<IoError>("'fail'", "no luck"));
  EXPECT_THAT([&] { failing.get(); }, fails_with<IoError>("no luck"));
  EXPECT_THAT([&] { queued.get(); }, fails_with<Cancelled>("'echo' was cancelled", "no luck"));
  EXPECT_EQ(coordinator().schedule("echo", "on").get(), "on");
  EXPECT_THAT([&] { coordinator().schedule("ehco").get(); },
              fails_with<InvalidArgument>("no function 'ehco'", "echo"));
}

TEST_F(CoordinatorTest, AServersDeathIsThrownAtTheThirdReport) {
  static std::atomic<int> calls = 0;
  functions.define("pull", [](const std::string& failures) {
    if (++calls <= std::stoi(failures)) throw Unavailable("server 1 has gone");
    return "rows";
  });
  start();
  calls = 0;
  EXPECT_EQ(coordinator().schedule("pull", "2").get(), "rows");
  calls = 0;
  coordinator().schedule("pull", "3");
  EXPECT_THAT([&] { coordinator().join(); }, fails_with<Unavailable>("attempt 3 of 3", "server 1"));
}

TEST_F(CoordinatorTest, AWorkerThatCannotReachAServerLeavesTheTasksToOthers) {
  const auto is_cut_off =
      functions.per_worker([made = std::make_shared<std::atomic<int>>()] { return ++*made == 1; });
  functions.define("pull", [=](const std::string&) {
    if (*is_cut_off) throw Unavailable("no route");
    std::this_thread::sleep_for(5ms);
    return "rows";
  });
  start({.attempts = 2}, 2);
  for (int task = 0; task < 40; ++task) coordinator().schedule("pull");
  EXPECT_NO_THROW(coordinator().join());
}

TEST_F(CoordinatorTest, ADeadOrSilentWorkersTaskGoesToAnother) {
  functions.define("echo", [](const std::string& argument) { return argument; });
  start({.timeout = 1s}, 0);
  const Future result = coordinator().schedule("echo", "at last");
  take_a_task();
  const auto silent = take_a_task();
  add_worker();
  EXPECT_EQ(result.get(), "at last");
}

TEST_F(CoordinatorTest, ATaskThatKeepsKillingWorkersFailsTheJob) {
  start({}, 0);
  coordinator().schedule("poison");
  for (int attempt = 0; attempt < 3; ++attempt) take_a_task();
  EXPECT_THAT([&] { coordinator().join(); },
              fails_with<Unavailable>("'poison'", "a doomed host", "attempt 3 of 3"));
}

TEST_F(CoordinatorTest, EveryWaitHasADeadline) {
  start({.patience = 200ms}, 0);
  EXPECT_THAT([&] { coordinator().schedule("f").get(); }, fails_with<Timeout>("no worker took"));
  start({.task_timeout = 200ms}, 0);
  const Future endless = coordinator().schedule("f");
  {
    const auto busy = take_a_task();
    EXPECT_THAT([&] { endless.get(); }, fails_with<Timeout>("did not finish", "0.2 s"));
  }
  const std::string address = Coordinator().address();
  EXPECT_THAT([&] { work_for({.address = address, .patience = 200ms}, functions); },
              fails_with<Timeout>("no word from the coordinator at " + address));
}

TEST(CoordinatorWorker, IsRefusedWithoutTheTokenAndOtherwiseStaysUntilTheEnd) {
  Functions functions;
  functions.define("f", [](const std::string&) { return "done"; });
  auto coordinator = std::make_unique<Coordinator>(CoordinatorOptions{.token = "ours"});
  const std::string address = coordinator->address();
  const Future result = coordinator->schedule("f");
  EXPECT_THAT([&] { work_for({.address = address, .token = "theirs"}, functions); },
              fails_with<InvalidArgument>("different tokens"));
  const std::jthread worker([&] { work_for({.address = address, .token = "ours"}, functions); });
  coordinator->join();
  coordinator.reset();
  EXPECT_EQ(result.get(), "done");
}

}  // namespace
}  // namespace hotrow::test
