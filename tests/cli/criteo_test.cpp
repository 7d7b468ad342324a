// Jobs on real clicks. $HOTROW_TEST_DATA names a folder with criteo/train.tsv.gz and test.tsv.gz;
// docs/testing.md says what they hold.

#include "host/base/environment.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

class RealCriteo : public testing::Test {
 protected:
  void SetUp() override {
    if (folder().empty()) GTEST_SKIP() << "set HOTROW_TEST_DATA to run the tests on real data";
  }

  static nlohmann::json run(const Words& more) {
    return train(
        Words{folder() + "/criteo/train.tsv.gz", "--test", folder() + "/criteo/test.tsv.gz"} +
        more);
  }

 private:
  static std::string folder() { return environment("HOTROW_TEST_DATA"); }
};

constexpr double kGoodAuc = 0.755;

TEST_F(RealCriteo, EveryModelIsGoodWithItsDefaults) {
  for (const char* model : {"dlrm", "deepfm", "wide-deep", "lr"}) {
    EXPECT_GE(run({"--device", "cpu", "--model", model})["test_auc"], kGoodAuc) << model;
  }
  EXPECT_GE(run({"--device", "cpu", "--model", "dcn-v2"})["test_auc"], 0.76);
}

TEST_F(RealCriteo, TheDigestDoesNotDependOnTheServers) {
  const auto digest = [](const char* workers, const char* servers) {
    return run({"--device", "cpu", "--workers", workers, "--servers", servers})["digest"];
  };
  const nlohmann::json inside = digest("2", "0");
  EXPECT_EQ(digest("2", "1"), inside);
  EXPECT_EQ(digest("2", "3"), inside);
  EXPECT_EQ(digest("1", "1"), digest("1", "0"));
}

TEST_F(RealCriteo, SixteenBitRowsAreAsGood) {
  const double plain = run({"--device", "cpu"})["test_auc"];
  for (const char* precision : {"bf16", "fp16"})
    EXPECT_NEAR(run({"--device", "cpu", "--row-precision", precision})["test_auc"], plain, 0.003);
}

TEST_F(RealCriteo, CudaIsAsGood) {
  HOTROW_NEED_GPUS(1);
  EXPECT_GE(run({"--device", "cuda"})["test_auc"], kGoodAuc);
}

TEST_F(RealCriteo, CudaIsAsGoodWithTwoServersAndTwoWorkers) {
  HOTROW_NEED_GPUS(1);
  const double auc = run({"--device", "cuda", "--servers", "2", "--workers", "2"})["test_auc"];
  std::cout << "test AUC " << auc << '\n';
  EXPECT_GE(auc, kGoodAuc);
}

}  // namespace
}  // namespace hotrow::test
