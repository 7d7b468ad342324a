// Whole jobs on generated clicks, as real processes.

#include <fstream>

#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using nlohmann::json;

// 2049 samples leave one for the last step, so one of two workers gets none. Only floats can be
// compared closely with the CPU.
const Words kSmallJob = {"--generate",  "2049", "--batch-size", "128",
                         "--log-steps", "1",    "--math",       "fp32"};

Words layout(int workers, int servers) {
  return {"--workers", std::to_string(workers), "--servers", std::to_string(servers)};
}

void expect_same_losses(const json& actual, const json& expected) {
  ASSERT_EQ(actual["train_losses"].size(), 17U);
  EXPECT_THAT(actual["train_losses"].get<std::vector<double>>(),
              testing::Pointwise(testing::DoubleNear(1e-4),
                                 expected["train_losses"].get<std::vector<double>>()));
  EXPECT_NEAR(actual["test_logloss"], expected["test_logloss"], 1e-4);
  EXPECT_EQ(actual["rows"], expected["rows"]);
}

class TrainTest : public BackEndTest {
 protected:
  static json run(const Words& more) {
    return train(kSmallJob + Words{"--device", GetParam()} + more);
  }
};
HOTROW_ON_BOTH_BACK_ENDS(TrainTest);

TEST_P(TrainTest, OneWorkerGivesTheSameBitsEmbeddedAndRemote) {
  const json embedded = run({"--model", "deepfm"});
  const json remote = run(Words{"--model", "deepfm"} + layout(1, 2));
  EXPECT_EQ(embedded["transport"], "embedded");
  EXPECT_THAT(remote["transport"], testing::StartsWith("shm"));
  EXPECT_EQ(remote["digest"], embedded["digest"]);
  EXPECT_NE(run({"--model", "deepfm", "--seed", "1"})["digest"], embedded["digest"]);

  Program over_tcp(Words{"train", "--device", GetParam(), "--model", "deepfm", "--json"} +
                       kSmallJob + layout(1, 2),
                   {{"HOTROW_SHARED_MEMORY", "off"}});
  EXPECT_EQ(over_tcp.finish(), 0);
  EXPECT_THAT(over_tcp.output(),
              testing::AllOf(testing::HasSubstr("transport: socket"),
                             testing::HasSubstr(embedded["digest"].get<std::string>())));
}

// On a GPU the first job replays whole steps, and the others only their dense layers.
TEST_P(TrainTest, DcnOnBagsGivesTheSameBitsWhateverIsReplayedOrTimed) {
  const TemporaryFolder folder;
  const Words job = {"--model", "dcn-v2", "--id-counts", "40000000,3,500", "--bag-sizes", "3,1,7"};
  const json whole = run(job + Words{"--report", folder / "report.html", "--eval-steps", "7"});
  EXPECT_EQ(run(job + Words{"--memory", "1G"})["digest"], whole["digest"]);
  EXPECT_EQ(run(job + layout(1, 1))["digest"], whole["digest"]);
  EXPECT_LT(run(job + Words{"--most-ids", "10"})["rows"], 10 + 3 + 10 + 1);
}

TEST(Train, DenseLayersGiveTheSameBitsOnAnyThreads) {
  for (const char* model : {"dlrm", "dcn-v2"}) {
    const Words job = {"--generate", "5000", "--batch-size", "2100",
                       "--model",    model,  "--device",     "cpu"};
    EXPECT_EQ(train(job + Words{"--threads", "1"})["digest"],
              train(job + Words{"--threads", "3"})["digest"]);
  }
}

TEST_P(TrainTest, TwoWorkersGiveTheSameBitsOnAnyNumberOfServers) {
  const json inside = run(layout(2, 0));
  EXPECT_EQ(run(layout(2, 1))["digest"], inside["digest"]);
  EXPECT_EQ(run(layout(2, 3))["digest"], inside["digest"]);
  expect_same_losses(inside, run({}));
}

TEST_P(TrainTest, PrefetchingAndSixteenBitsGiveTheSameBitsOnAnyNumberOfServers) {
  const Words options = {"--model", "deepfm", "--prefetch", "--payload", "bf16"};
  EXPECT_EQ(run(options)["digest"], run(options + layout(1, 2))["digest"]);
  EXPECT_EQ(run(options + layout(2, 0))["digest"], run(options + layout(2, 3))["digest"]);
}

TEST_P(TrainTest, SixteenBitRowsExpiryAndAdmissionGiveTheSameBitsOnAnyNumberOfServers) {
  const Words policy = {"--row-precision", "bf16", "--expiry-steps", "4", "--admission", "2"};
  const json inside = run(policy + layout(2, 0));
  EXPECT_EQ(run(policy + layout(2, 3))["digest"], inside["digest"]);
  EXPECT_LT(inside["rows"], run({})["rows"].get<int>() / 4);
}

TEST_P(TrainTest, TablesOfFourTimesTheGpuBudgetGiveTheSameBits) {
  const Words job = {"--generate",  "4096", "--batch-size", "16",
                     "--optimizer", "adam", "--device",     GetParam()};
  const json fitting = train(job);
  constexpr int kBudget = 1 << 20;
  ASSERT_GE(fitting["rows"].get<int>() * 16 * 3 * 4, 4 * kBudget);
  const Words limited = job + Words{"--memory", std::to_string(kBudget)};
  EXPECT_EQ(train(limited + Words{"--host-memory", "64M"})["digest"], fitting["digest"]);
  EXPECT_THAT([&] { train(limited); }, fails_with<std::exception>("memory limit"));
}

// With the dense weights frozen, a loss depends only on the rows that its step saw.
TEST_P(TrainTest, PrefetchedRowsAreExactlyOneStepStale) {
  const Words frozen = {"--model", "lr", "--epochs", "1", "--dense-lr", "0"};
  const json fresh = run(frozen)["train_losses"];
  const json stale = run(frozen + Words{"--prefetch"})["train_losses"];
  const json untrained = run(frozen + Words{"--lr", "0"})["train_losses"];
  EXPECT_NE(fresh[1], untrained[1]);
  EXPECT_EQ(stale[1], untrained[1]);
  EXPECT_NE(stale[2], untrained[2]);
  // Rows that never change cannot be stale.
  const Words fixed_rows = {"--model", "deepfm", "--lr", "0"};
  EXPECT_EQ(run(fixed_rows + Words{"--prefetch"})["digest"], run(fixed_rows)["digest"]);
}

TEST_P(TrainTest, DenseWeightsOnServersTrainAsAllreduceDoes) {
  const Words schedule = {"--warmup-steps", "3", "--decay", "cosine", "--decay-steps", "20"};
  const Words job = schedule + Words{"--dense", "server"};
  const json inside = run(job + layout(2, 0));
  EXPECT_EQ(inside["collective"], "server");
  EXPECT_EQ(run(job + layout(2, 3))["digest"], inside["digest"]);
  const json allreduce = run(schedule);
  expect_same_losses(inside, allreduce);
  EXPECT_EQ(run(job)["train_losses"], allreduce["train_losses"]);
  EXPECT_NE(run({})["train_losses"], allreduce["train_losses"]);
}

TEST(Train, EveryUpdateRuleLearnsWithDenseWeightsOnServers) {
  const Words job = {"--generate", "10000",   "--device", "cpu",  "--model",
                     "lr",         "--dense", "server",   "--lr", "0"};
  const double untrained = train(job + Words{"--dense-lr", "0"})["test_auc"];
  for (const Words& rule : std::vector<Words>{
           {"--updates", "quorum"},
           {"--updates", "quorum", "--grads-to-wait", "1", "--version-tolerance", "1"},
           {"--updates", "async", "--staleness-modulation", "--dense-pull-steps", "3"}}) {
    EXPECT_GT(train(job + layout(2, 2) + rule)["test_auc"], untrained + 0.03) << rule.back();
  }
}

TEST(Train, ReportsWhatItDid) {
  const json result = train(kSmallJob + Words{"--device", "cpu", "--epochs", "2"} + layout(3, 1));
  EXPECT_EQ(result["samples"], 4098);
  EXPECT_EQ(result["steps"], 34);
  EXPECT_EQ(result["test_samples"], 513);
  EXPECT_EQ(result["device"], "cpu");
  EXPECT_EQ(result["collective"], "ring");
  EXPECT_EQ(result["workers"], 3);
  EXPECT_EQ(result["servers"], 1);
  EXPECT_GT(result["samples_per_second"], 0);
}

TEST(Train, AppendsItsCurvesAsLinesOfJson) {
  const TemporaryFolder folder;
  const std::string path = folder.write(
      "curves.jsonl", "{\"step\": 9, \"samples\": 90, \"seconds\": 1, \"loss\": 0.5}\n");
  const json result = train(kSmallJob + layout(2, 0) + Words{"--device", "cpu", "--curves", path});
  std::vector<json> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(json::parse(line));
  ASSERT_EQ(lines.size(), 1U + 17 + 1);
  for (std::size_t step = 1; step <= 17; ++step) {
    EXPECT_EQ(lines[step]["step"], step);
    EXPECT_EQ(lines[step]["loss"], result["train_losses"][step - 1]);
  }
  EXPECT_EQ(lines.back()["samples"], 2049);
  EXPECT_EQ(lines.back()["test_auc"], result["test_auc"]);
}

TEST(Train, ScoresTheTestEveryFewStepsWithoutChangingAnything) {
  const Words job = kSmallJob + layout(2, 1) + Words{"--device", "cpu", "--prefetch"};
  const json result = train(job + Words{"--epochs", "2", "--eval-steps", "17"});
  ASSERT_EQ(result["evaluations"].size(), 2U);
  EXPECT_EQ(result["evaluations"][0]["step"], 17);
  EXPECT_EQ(result["evaluations"][0]["test_auc"], train(job)["test_auc"]);
  EXPECT_EQ(result["digest"], train(job + Words{"--epochs", "2", "--eval-steps", "5"})["digest"]);
}

TEST(Train, ThreadsChangeNoBit) {
  const Words job = {"--generate", "8000", "--batch-size", "2000", "--device", "cpu", "--threads"};
  EXPECT_EQ(train(job + Words{"1"})["digest"], train(job + Words{"3"})["digest"]);
}

TEST(Train, EveryModelLearnsFromItsTables) {
  for (const char* model : {"dlrm", "deepfm", "wide-deep", "lr"}) {
    const Words job = {"--generate", "40000", "--epochs", "1", "--device", "cpu", "--model", model};
    const json trained = train(job);
    EXPECT_GT(trained["test_auc"], train(job + Words{"--lr", "0"})["test_auc"].get<double>() + 0.03)
        << model;
    EXPECT_LT(trained["test_auc"], trained["best_auc"]) << model;
  }
}

TEST(Train, EveryOptimizerLearnsWithAsyncUpdates) {
  for (const char* optimizer : {"sgd", "momentum", "adagrad", "rowwise-adagrad", "adam", "amsgrad",
                                "adamax", "nadam", "adadelta", "rmsprop", "ftrl"}) {
    const Words job = {"--generate", "10000", "--device",  "cpu",
                       "--model",    "lr",    "--updates", "async"};
    const double untrained = train(job + Words{"--lr", "0"})["test_auc"];
    EXPECT_GT(train(job + layout(2, 1) + Words{"--optimizer", optimizer})["test_auc"],
              untrained + 0.03)
        << optimizer;
  }
}

TEST(CudaJob, TwoServersAndTwoWorkersOnFourGpusMatchTheCpu) {
  HOTROW_NEED_GPUS(4);
  for (const char* model : {"dlrm", "dcn-v2", "deepfm"}) {
    const Words job = kSmallJob + layout(2, 2) + Words{"--model", model};
    Program program(Words{"train", "--json", "--device", "cuda"} + job);
    ASSERT_EQ(program.finish(), 0) << program.output();
    for (const char* placement : {"worker 0: working on cuda:0", "worker 1: working on cuda:1",
                                  "shard 0/2 on cuda:2", "shard 1/2 on cuda:3"}) {
      EXPECT_THAT(program.output(), testing::HasSubstr(placement));
    }
    const json result = json::parse(program.await_line("{\"samples\""));
    EXPECT_EQ(result["collective"], "nccl");
    EXPECT_THAT(result["transport"], testing::StartsWith("shm"));
    expect_same_losses(result, train(job + Words{"--device", "cpu"}));
  }
}

TEST(CudaJob, WorkersThatHostTheShardsUseNcclAndMatchTheRing) {
  HOTROW_NEED_GPUS(2);
  const Words job = kSmallJob + layout(2, 0) + Words{"--prefetch"};
  const json result = train(job + Words{"--device", "cuda"});
  EXPECT_EQ(result["collective"], "nccl");
  // A sum of two has the same bits in either order.
  EXPECT_EQ(result["digest"], train(job + Words{"--device", "cuda:0"})["digest"]);
}

TEST(CudaJob, AllWorkersUseTheRingIfNcclFailsToStartOnAny) {
  HOTROW_NEED_SIMULATOR();
  for (const char* fault :
       {"GPUSIM_NCCL_FAIL_INIT", "GPUSIM_NCCL_FAIL_RANK", "GPUSIM_NCCL_FAIL_CONNECT"}) {
    Program job(
        Words{"train", "--json", "--device", "cuda", "--generate", "64", "--batch-size", "32"} +
            layout(2, 0),
        {{"GPUSIM_DEVICES", "2"}, {fault, "1"}});
    ASSERT_EQ(job.finish(), 0) << fault << job.output();
    EXPECT_EQ(json::parse(job.await_line("{\"samples\""))["collective"], "ring") << fault;
    // The last words are NCCL's own account of the fault.
    EXPECT_THAT(job.await_line("through host memory"),
                testing::AllOf(testing::HasSubstr("NCCL could not"),
                               testing::HasSubstr("as GPUSIM_NCCL_FAIL_")));
  }
}

TEST(CudaJob, WorkersThatShareAGpuUseTheRing) {
  HOTROW_NEED_GPUS(1);
  const json result = train(kSmallJob + layout(2, 0) + Words{"--device", "cuda:0"});
  EXPECT_EQ(result["collective"], "ring");
  expect_same_losses(result, train(kSmallJob + Words{"--device", "cpu"}));
}

}  // namespace
}  // namespace hotrow::test
