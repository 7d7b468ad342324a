// hotrow bench and hotrow doctor. Nothing here depends on how fast anything is.

#include "host/device/open_device.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using nlohmann::json;

json result_of(const Words& arguments) {
  Program program(arguments + Words{"--json"});
  EXPECT_EQ(program.finish(), 0) << program.output();
  return json::parse(program.await_line("{\""));
}

class BenchTest : public BackEndTest {
 protected:
  // Uniform draws of 200 from 5 rows hit them all.
  static json bench(const Words& more) {
    return result_of(Words{"bench", "--tables", "3", "--rows", "5", "--batch-size", "200", "--dim",
                           "4", "--zipf", "0", "--steps", "4", "--warm-up", "1", "--device",
                           GetParam()} +
                     more);
  }

  static double bytes_per_step(const json& result) {
    return result["gb_per_second"].get<double>() * result["p50_ms"].get<double>() * 1e6;
  }
};
HOTROW_ON_BOTH_BACK_ENDS(BenchTest);

TEST_P(BenchTest, AnEmbeddedShardIsHeldAgainstMemory) {
  const json result = bench({});
  EXPECT_EQ(result["ids_per_step"], 600);
  EXPECT_EQ(result["distinct_ids_per_step"], 15);
  EXPECT_EQ(result["bandwidth_of"], "memory");
  EXPECT_NEAR(bytes_per_step(result), 600 * 2 * (8 + 16) + 15 * (2 * 64 + 16 + 2 * 32), 1e-3);
  EXPECT_GE(result["p99_ms"], result["p50_ms"]);
}

TEST_P(BenchTest, ServersAreHeldAgainstTheLink) {
  for (const char* servers : {"0", "2"}) {
    const json result = bench({"--workers", "2", "--servers", servers});
    EXPECT_EQ(result["bandwidth_of"], "link");
    EXPECT_NEAR(bytes_per_step(result), 2 * 15 * 2 * (8 + 16), 1e-3);
  }
}

TEST_P(BenchTest, SixteenBitsHalveTheRowsOnTheLink) {
  const json result = bench({"--servers", "1", "--payload", "fp16", "--prefetch"});
  EXPECT_NEAR(bytes_per_step(result), 15 * 2 * (8 + 8), 1e-3);
}

TEST_P(BenchTest, LeavesNoTraceOnARunningServerAndRefusesOneInUse) {
  Cluster cluster(1);
  for (int run = 0; run < 2; ++run) bench({cluster.server(0).address(), "--prefetch"});
  Client client = cluster.connect();
  EXPECT_EQ(client.table("bench/4/1/2", {7}).stats(), TableStats{});
  EXPECT_EQ(client.push({}).version, 1U);
  Program refused({"bench", cluster.server(0).address(), "--device", "cpu"});
  EXPECT_EQ(refused.finish(), 2);
  EXPECT_THAT(refused.output(), testing::HasSubstr("it is in use"));
}

TEST(Bench, WritesItsBatchesForPeers) {
  const TemporaryFolder folder;
  const std::string path = folder.write("batches", "");
  const Words small = {"bench",        "--tables", "3",        "--rows", "9",
                       "--batch-size", "7",        "--device", "cpu"};
  result_of(small + Words{"--write-batches", path});
  EXPECT_EQ(std::filesystem::file_size(path), sizeof(std::uint32_t) * 32 * 3 * 7);
  Program refused(small + Words{"--write-batches", path + "/below"});
  EXPECT_EQ(refused.finish(), 2);
  EXPECT_THAT(refused.output(), testing::HasSubstr("cannot write"));
}

TEST(Doctor, DescribesUcx) {
  const json found = result_of({"doctor"});
  EXPECT_THAT(found["ucx_version"], testing::StartsWith("1."));
  EXPECT_THAT(found["ucx_transports"], testing::Contains("tcp/lo"));
}

TEST(Doctor, ChecksEveryCudaDevice) {
  HOTROW_NEED_GPUS(1);
  const json found = result_of({"doctor"});
  ASSERT_EQ(found["gpus"].size(), describe_gpus().models.size());
  for (const json& gpu : found["gpus"]) EXPECT_TRUE(gpu["fault"].is_null()) << gpu;
}

const Environment kGpusHidden = {{"CUDA_VISIBLE_DEVICES", ""}};

TEST(Doctor, FailsIfThereIsACudaDriverButNoGpuToUse) {
  HOTROW_NEED_GPUS(1);
  Program doctor({"doctor"}, kGpusHidden);
  EXPECT_EQ(doctor.finish(), 1);
  EXPECT_THAT(doctor.output(), testing::HasSubstr("no GPU can be used, since CUDA sees no device"));
}

TEST(AutoDevice, SaysOnceWhyItPassesOverACudaDriver) {
  HOTROW_NEED_GPUS(1);
  Program job({"train", "--generate", "64"}, kGpusHidden);
  ASSERT_EQ(job.finish(), 0) << job.output();
  const std::string warning = "using the CPU, since CUDA sees no device";
  EXPECT_THAT(job.output(), testing::HasSubstr(warning));
  EXPECT_EQ(job.output().find(warning), job.output().rfind(warning));

  Program chosen({"train", "--generate", "64", "--device", "cpu"}, kGpusHidden);
  ASSERT_EQ(chosen.finish(), 0) << chosen.output();
  EXPECT_THAT(chosen.output(), testing::Not(testing::HasSubstr(warning)));
}

}  // namespace
}  // namespace hotrow::test
