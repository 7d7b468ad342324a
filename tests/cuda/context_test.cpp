// A context takes hundreds of MiB of a GPU, and in exclusive-process mode all of it.

#include <csignal>
#include <fstream>
#include <future>
#include <set>

#include "cuda/runtime/runtime.h"
#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

// A new thread's current device is cuda:0, whatever the rest of the process uses.
template <class Work>
auto on_new_thread(const Work& work) {
  return std::async(std::launch::async, work).get();
}

// Each object is made, used and destroyed on a different thread.
void use_gpus_one_to_three() {
  const TemporaryFolder folder;
  auto cluster = on_new_thread([&] {
    return std::make_unique<Cluster>(1,
                                     ServerOptions{.device = "cuda:1", .data_dir = folder.path()});
  });
  auto remote = on_new_thread(
      [&] { return std::make_unique<Client>(cluster->connect({.device = "cuda:2"})); });
  auto embedded =
      on_new_thread([] { return std::make_unique<Client>(ClientOptions{.device = "cuda:3"}); });
  for (Client* const client : {remote.get(), embedded.get()}) {
    const Table table = on_new_thread([&] { return client->table("t", {4, Adam{}}); });
    const std::vector<Key> keys = key_range(0, 500);
    const std::vector<float> rows = on_new_thread([&] { return table.pull(keys); });
    on_new_thread([&] { client->push({{table, keys, rows}}); });
    on_new_thread([&] { client->variable("w", Ones{}, {.shape = Shape{3}}).read(); });
    on_new_thread([&] { client->save_async(folder / client->device()).wait(); });
    on_new_thread([&] { client->restore(folder / client->device()); });
    on_new_thread([&] { table.occupancy(); });
    on_new_thread([&] { client->synchronize(); });
  }
  on_new_thread([&] { embedded.reset(); });
  on_new_thread([&] { remote.reset(); });
  on_new_thread([&] { cluster.reset(); });

  auto device = on_new_thread([] { return open_device("cuda:1"); });
  Buffer buffer = on_new_thread([&] { return device->allocate(8); });
  auto ops = on_new_thread([&] { return make_dense_ops(*device); });
  on_new_thread([&] { device->owns(buffer.data()); });
  on_new_thread([&] { device->synchronize(); });
  on_new_thread([&] { ops.reset(); });
  on_new_thread([&] { device.reset(); });
  on_new_thread([&] { buffer = {}; });
}

[[noreturn]] void exit_listing_contexts() {
  const gpu::DeviceGuard guard(1);
  std::cerr << "contexts on";
  for (int ordinal = 0; ordinal < 4; ++ordinal) {
    if (gpu::has_context(ordinal)) std::cerr << ' ' << ordinal;
  }
  std::cerr << ".\n";
  std::_Exit(0);
}

// This style of death test starts the program afresh, so earlier tests have left it no context.
TEST(CudaContexts, TheLibraryOnGpusOneToThreeNeverTouchesGpuZero) {
  HOTROW_NEED_GPUS(4);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        use_gpus_one_to_three();
        exit_listing_contexts();
      },
      testing::ExitedWithCode(0), "contexts on 1 2 3\\.");
}

// The GPUs on which the simulator saw contexts made, one entry for each context.
std::multiset<int> contexts_in(const std::string& statistics) {
  std::multiset<int> ordinals;
  std::ifstream file(statistics);
  for (std::string line; std::getline(file, line);) {
    const auto event = nlohmann::json::parse(line);
    if (event.at("event") == "context") ordinals.insert(event.at("device").get<int>());
  }
  return ordinals;
}

TEST(CudaContexts, TheProgramOnGpusOneToThreeNeverTouchesGpuZero) {
  HOTROW_NEED_SIMULATOR();
  const TemporaryFolder folder;
  const Environment watched = {{"GPUSIM_DEVICES", "4"}, {"GPUSIM_STATS", folder / "statistics"}};
  Program first({"serve", "--device", "cuda:1", "--shard", "0/2"}, watched);
  Program second({"serve", "--device", "cuda:2", "--shard", "1/2"}, watched);
  Program client(
      {"bench", first.served_address(), second.served_address(), "--device", "cuda:3", "--tables",
       "2", "--rows", "50", "--batch-size", "20", "--steps", "2", "--warm-up", "1"},
      watched);
  ASSERT_EQ(client.finish(), 0) << client.output();
  Program job(
      {"train", "--generate", "64", "--batch-size", "32", "--device", "cuda:3", "--workers", "2"},
      watched);
  ASSERT_EQ(job.finish(), 0) << job.output();
  for (Program* const server : {&first, &second}) {
    server->process().send_signal(SIGTERM);
    EXPECT_EQ(server->finish(), 0) << server->output();
  }
  EXPECT_THAT(contexts_in(folder / "statistics"), testing::ElementsAre(1, 2, 3, 3, 3));
}

TEST(CudaContexts, EachProcessOfAJobHasOneOnItsOwnGpu) {
  HOTROW_NEED_SIMULATOR();
  const TemporaryFolder folder;
  Program job({"train", "--generate", "64", "--batch-size", "32", "--device", "cuda", "--servers",
               "2", "--workers", "2", "--checkpoint-dir", folder / "saved"},
              {{"GPUSIM_DEVICES", "4"}, {"GPUSIM_STATS", folder / "statistics"}});
  ASSERT_EQ(job.finish(), 0) << job.output();
  EXPECT_THAT(contexts_in(folder / "statistics"), testing::ElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace hotrow::test
