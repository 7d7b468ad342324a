// Steps captured in a CUDA graph, against the same steps on the CPU.

#include "cuda/runtime/runtime.h"
#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using Floats = std::vector<float>;
using Keys = std::vector<Key>;

constexpr std::size_t kKeys = 300;
constexpr int kDim = 12;

class Graph {
 public:
  Graph(Stream stream, const std::function<void()>& work)
      : stream_(static_cast<cudaStream_t>(stream.handle)) {
    gpu::check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "begin a capture");
    work();
    cudaGraph_t graph = nullptr;
    gpu::check(cudaStreamEndCapture(stream_, &graph), "end a capture");
    gpu::check(cudaGraphInstantiate(&executable_, graph, 0), "instantiate a graph");
    gpu::check(cudaGraphDestroy(graph), "destroy a graph");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { EXPECT_EQ(cudaGraphExecDestroy(executable_), cudaSuccess); }

  void launch() const { gpu::check(cudaGraphLaunch(executable_, stream_), "launch a graph"); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

// Each step pushes the rows that it pulled, one per key in even tables and pooled in odd ones.
class Job {
 public:
  Job(const std::string& device, std::size_t table_count)
      : device_(open_device(device)),
        client_({.device = device}),
        keys_(*device_, Keys(kKeys)),
        offsets_(*device_, {0, 7, 7, kKeys}),
        rows_(*device_, Floats(table_count * kKeys * kDim)) {
    for (std::size_t i = 0; i < table_count; ++i) {
      const Table& table = tables_.emplace_back(client_.table(std::to_string(i), {kDim, Adam{}}));
      const Bags bags = i % 2 == 0 ? Bags{} : Bags{offsets_.span(), Pooling::kMean};
      const auto rows = rows_.span().subspan(i * kKeys * kDim, (i % 2 == 0 ? kKeys : 3) * kDim);
      lookups_.push_back({table, keys_.span(), rows, bags});
      gradients_.push_back({table, keys_.span(), rows, bags});
    }
  }

  Client& client() { return client_; }
  const std::vector<Table>& tables() const { return tables_; }
  Stream stream() const { return device_->stream(); }
  Floats rows() const { return rows_.download(); }

  void set_keys(const Keys& keys) {
    device_->copy(keys_.data(), keys.data(), keys_.span().size_bytes());
  }

  bool prepare_replay() { return client_.prepare_replay(lookups_, stream()); }

  void step() {
    client_.pull_async(lookups_, stream()).wait();
    client_.push_async(gradients_, stream()).wait();
  }

  std::uint64_t digest() {
    device_->synchronize();
    std::uint64_t sum = 0;
    for (const Table& table : tables_) sum += table.digest();
    return sum;
  }

 private:
  std::unique_ptr<Device> device_;
  Client client_;
  DeviceArray<Key> keys_;
  DeviceArray<std::int64_t> offsets_;
  DeviceArray<float> rows_;
  std::vector<Table> tables_;
  std::vector<Lookup> lookups_;
  std::vector<Gradient> gradients_;
};

class CudaGraph : public testing::Test {
 protected:
  void SetUp() override { HOTROW_NEED_GPUS(1); }

  void start(std::size_t tables, std::uint64_t reserved) {
    gpu_ = std::make_unique<Job>("cuda", tables);
    cpu_ = std::make_unique<Job>("cpu", tables);
    for (const Table& table : gpu_->tables()) table.reserve(reserved);
    graph_ = std::make_unique<Graph>(gpu_->stream(), [&] { gpu_->step(); });
  }

  void replay(const Keys& keys) {
    gpu_->set_keys(keys);
    graph_->launch();
  }

  void step_both(int count) {
    for (int step = 0; step < count; ++step) {
      Keys keys(kKeys);
      for (Key& key : keys) key = random_.below(1 + random_.below(2000));
      replay(keys);
      cpu_->set_keys(keys);
      cpu_->step();
    }
    EXPECT_TRUE(same_bits(gpu_->rows(), cpu_->rows()));
    EXPECT_EQ(gpu_->digest(), cpu_->digest());
  }

  Job& gpu() { return *gpu_; }
  Job& cpu() { return *cpu_; }

 private:
  Random random_{1};
  std::unique_ptr<Job> gpu_, cpu_;
  std::unique_ptr<Graph> graph_;
};

TEST_F(CudaGraph, ReplaysInsertAndUpdateAsCallsDo) {
  start(35, 2500);
  EXPECT_EQ(gpu().tables()[0].stats(), TableStats{});
  step_both(4);
}

TEST_F(CudaGraph, PreparedReplaysGrowTheTablesAndCountAsSteps) {
  Job on_gpu("cuda", 3);
  Job on_cpu("cpu", 3);
  EXPECT_FALSE(on_cpu.prepare_replay());
  std::optional<Graph> graph;
  for (Key step = 0; step < 30; ++step) {
    const Keys keys = key_range(step * (Key{kKeys} - 7), kKeys);
    on_gpu.set_keys(keys);
    ASSERT_TRUE(on_gpu.prepare_replay());
    if (!graph) graph.emplace(on_gpu.stream(), [&] { on_gpu.step(); });
    graph->launch();
    on_cpu.set_keys(keys);
    on_cpu.step();
    ASSERT_EQ(on_gpu.client().version(), on_cpu.client().version());
  }
  EXPECT_EQ(on_gpu.digest(), on_cpu.digest());
}

TEST_F(CudaGraph, SurvivesGrowthAndOtherCallsBetweenReplays) {
  start(2, 2500);
  step_both(3);
  for (Job* job : {&gpu(), &cpu()}) {
    const Keys many = key_range(1000, 20'000);
    job->client().push({{job->tables()[0], many, Floats(many.size() * kDim, 1)}});
    job->tables()[1].reserve(100'000);
    for (int i = 0; i < 70; ++i) job->client().table("more " + std::to_string(i), {1});
  }
  step_both(3);
}

TEST_F(CudaGraph, OneThatWasCapturedBeforeTheFirstSaveNotesItsChanges) {
  start(2, 2500);
  const TemporaryFolder folder;
  for (std::uint64_t step = 1; step <= 3; ++step) {
    step_both(2);
    EXPECT_EQ(gpu().client().save(folder.path(), {.step = step, .increments = 2}).parent.empty(),
              step == 1);
  }
  Job restored("cpu", 2);
  restored.client().restore(folder.path());
  EXPECT_EQ(restored.digest(), cpu().digest());
}

TEST_F(CudaGraph, ACallAfterReplaysAllowsForTheRowsThatTheyAdded) {
  start(1, 2 * kKeys + 100);
  replay(key_range(0, kKeys));
  gpu().rows();
  gpu().tables()[0].pull(key_range(-690, 690));
  EXPECT_EQ(gpu().tables()[0].size(), kKeys + 690);
}

TEST_F(CudaGraph, ReplaysWithoutRoomDoNothingAndAreReported) {
  start(2, 2 * kKeys + 100);
  gpu().tables()[0].reserve(10'000);
  for (Key step = 0; step < 4; ++step) replay(key_range(step * Key{kKeys}, kKeys));
  gpu().rows();
  // The second push is the first call that might not fit.
  EXPECT_THAT([&] { gpu().client().synchronize(); },
              fails_with<OutOfMemory>("table '1'", "last 5 replayed call"));
  cpu().set_keys(key_range(0, kKeys));
  cpu().step();
  for (const Table& table : cpu().tables()) table.pull(key_range(kKeys, kKeys));
  gpu().tables()[1].reserve(10'000);
  step_both(2);
}

TEST_F(CudaGraph, WhatCannotBeCapturedIsRefusedAndSpoilsNothing) {
  Job job("cuda", 1);
  const Cluster cluster(1);
  Client remote = cluster.connect({.device = "cuda"});
  const Table scheduled = job.client().table("s", {.dim = 1, .schedule = [](auto) { return 1.0; }});
  const Keys on_host = {1};
  Floats rows(kDim);
  const std::vector<Lookup> from_host = {{job.tables()[0], on_host, rows}};
  const Graph graph(job.stream(), [&] {
    EXPECT_THAT([&] { job.step(); }, fails_with<InvalidArgument>("reserve 300 rows"));
    EXPECT_THAT([&] { job.client().read_async(from_host, job.stream()).wait(); },
                fails_with<InvalidArgument>("device memory"));
    EXPECT_THAT([&] { remote.push_async({}, job.stream()).wait(); },
                fails_with<InvalidArgument>("only an embedded client"));
    EXPECT_THAT([&] { job.client().push({{job.tables()[0], {}, {}}}, job.stream()); },
                fails_with<InvalidArgument>("cannot capture it"));
    EXPECT_THAT([&] { job.client().push_async({}).wait(); },
                fails_with<InvalidArgument>("pass that stream"));
    EXPECT_THAT([&] { job.client().close(); }, fails_with<InvalidArgument>("cannot capture it"));
    EXPECT_THAT([&] { job.client().push_async({{{scheduled, {}, {}}}}, job.stream()).wait(); },
                fails_with<InvalidArgument>("freeze a schedule"));
    // The first call has joined the client's own stream to the capture.
    EXPECT_THAT([&] { job.tables()[0].size(); }, fails_with<InvalidArgument>("being captured"));
  });
  graph.launch();
  job.step();
  job.rows();
  EXPECT_EQ(job.tables()[0].stats(), (TableStats{1, 1, 0}));
}

}  // namespace
}  // namespace hotrow::test
