// Jobs on files of other shapes than Criteo's, through the real program.

#include <fmt/format.h>

#include "host/base/environment.h"
#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

// A row is a click if its tags hold an even "t" number, so only the bags can predict it.
std::string tagged_rows(int count) {
  std::string text = "user_id,tags,price,label\n";
  for (int i = 0; i < count; ++i)
    text += fmt::format("{},t{}{},{},{}\n", i % 7, i % 10, i % 3 == 0 ? "|x|y" : "", i % 9 * 0.5,
                        1 - i % 2);
  return text;
}

class DataJob : public testing::Test {
 protected:
  static std::string output_of(const Words& arguments, int status = 0) {
    Program program(arguments);
    EXPECT_EQ(program.finish(), status) << program.output();
    return program.output();
  }
  // Of `hotrow ARGUMENTS`, with a file piped in. Only its results.
  static std::string piped(const std::string& file, const Words& arguments) {
    ChildProcess shell(
        {Words{"/bin/sh", "-c", R"(cat "$0" | "$@")", file, program_path()} + arguments});
    std::string output;
    while (const auto line = shell.await_line(Deadline(std::chrono::minutes(2))))
      output += *line + "\n";
    return output;
  }

  TemporaryFolder folder;
  std::string rows = folder.write("rows.csv", tagged_rows(300));
  Words quick{"--device", "cpu", "--batch-size", "32"};
};

class BagJob : public DataJob, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { HOTROW_NEED_GPUS(GetParam() == "cuda" ? 1 : 0); }
};
HOTROW_ON_BOTH_BACK_ENDS(BagJob);

TEST_P(BagJob, BagsTrainTheSameOnServersAndWithAnEmptyShare) {
  std::string ffm;
  for (int i = 0; i < 97; ++i)
    ffm += fmt::format("{} 2:{}:0.5{}\n", i % 2, i % 10, i % 3 == 0 ? " 0:1:2" : "");
  for (const std::string& file :
       {folder.write("tags", tagged_rows(97)), folder.write("ffm", ffm)}) {
    const Words job{file,     "--test",    file, "--device",     GetParam(), "--model",
                    "deepfm", "--dim",     "4",  "--batch-size", "16",       "--lr",
                    "0.3",    "--workers", "2",  "--prefetch"};
    const nlohmann::json inside = train(job);
    EXPECT_GT(inside["test_auc"], 0.99);
    EXPECT_EQ(train(job + Words{"--servers", "1"})["digest"], inside["digest"]);
  }
}

TEST_F(DataJob, APipeServesEveryEpochAndWorker) {
  const Words job = quick + Words{"--epochs", "2", "--workers", "2", "--json"};
  const auto result = nlohmann::json::parse(piped(rows, Words{"train", "-"} + job));
  EXPECT_EQ(result["samples"], 600);
  EXPECT_EQ(result["digest"], train(Words{rows} + job)["digest"]);
}

TEST_F(DataJob, WorkersLearnOfMoreFilesThanASocketHolds) {
  std::filesystem::create_directory(folder / "parts");
  for (int part = 0; part < 200; ++part)
    folder.write(fmt::format("parts/{:0>240}", part), tagged_rows(2));
  EXPECT_EQ(train(Words{folder / "parts", "--workers", "2"} + quick)["samples"], 400);
}

TEST_F(DataJob, PredictMatchesColumnsByNameAndKeepsRowsInStep) {
  const std::string run = folder / "run";
  EXPECT_THAT(output_of(Words{"train", rows, "--checkpoint-dir", run} + quick),
              HasSubstr("numeric: price; categorical: user_id; multi-valued by '|': tags"));
  output_of({"checkpoint", "export", run, folder / "out"});
  output_of({"checkpoint", "import", folder / "out", folder / "served"});
  const std::string expected = piped(folder.write("one", tagged_rows(1)),
                                     {"predict", "--device=cpu", "--checkpoint", run, "-"});
  ASSERT_GT(std::stod(expected), 0);
  const std::string other =
      folder.write("other", "Price;Note;TAGS;user_id\noops;;t0;0\n0.0;new;t0|x|y;0\n");
  const Words predict{"predict", "--device=cpu", "--batch-size=1", "--checkpoint",
                      folder / "served"};
  EXPECT_EQ(piped(other, predict + Words{"--skip-bad-lines", "-"}), "nan\n" + expected);
  EXPECT_THAT(output_of(predict + Words{other}, 2), HasSubstr("other:2: column 1 (price)"));
  EXPECT_THAT(output_of(predict + Words{folder.write("less", "user_id,price\n1,2\n")}, 2),
              HasSubstr("lacks tags"));
}

TEST_F(DataJob, AResumeNeedsTheSameColumnsAndAWarmStartInheritsThem) {
  const Words job = Words{"train", rows, "--checkpoint-dir", folder / "run"} + quick;
  output_of(job + Words{"--categorical", "price"});
  EXPECT_THAT(output_of(job), HasSubstr("categorical: price, user_id"));
  EXPECT_THAT(output_of(job + Words{"--numeric", "price"}, 2),
              HasSubstr("was trained on other columns"));
  EXPECT_THAT(output_of(job + Words{"--categorical", "price", "--positive", "0"}, 2),
              HasSubstr("a click is where label is 1, but"));
  EXPECT_THAT(output_of(job + Words{"--categorical", "price", "--decimal", "comma"}, 2),
              HasSubstr("has --decimal point"));
  EXPECT_THAT(output_of(Words{"train", rows, "--warm-start", folder / "run"} + quick),
              HasSubstr("categorical: price, user_id"));
}

TEST_F(DataJob, AJobThatABadLineStoppedGoesOnOnceThoseAreSkipped) {
  const std::string clean = folder.write("clean", tagged_rows(250'000));
  const std::string dirty = folder.write("dirty", tagged_rows(250'000) + "1,t1\n" + tagged_rows(0));
  const Words options{"--device=cpu",      "--model=lr",         "--epochs=2",
                      "--batch-size=8192", "--shuffle-buffer=1", "--workers=1"};
  const Words job =
      options + Words{dirty, "--checkpoint-dir", folder / "run", "--checkpoint-steps", "5"};
  EXPECT_THAT(output_of(Words{"train"} + job, 2), HasSubstr("--skip-bad-lines"));
  const nlohmann::json result = train(job + Words{"--skip-bad-lines"});
  EXPECT_GT(result["resumed_steps"], 0);
  EXPECT_EQ(result["skipped_lines"], 1);
  EXPECT_EQ(result["digest"], train(options + Words{clean})["digest"]);
}

TEST_F(DataJob, AConfigFileGivesWhatItsFlagsWould) {
  const std::string config = folder.write(
      "job.toml",
      fmt::format("\xef\xbb\xbf"
                  "files = ['{0}']\r\ntest = ['{0}']\nmodel = 'LR'\nepochs = 9\nprefetch = true\n"
                  "[columns]\nheader = true\nignore = ['price']\nmulti_valued = [2]\n",
                  rows));
  const Words common = quick + Words{"--epochs", "1", "--workers", "2"};
  const nlohmann::json result = train(Words{"--config", config} + common);
  EXPECT_EQ(result["test_samples"], 300);
  EXPECT_EQ(
      result["digest"],
      train(Words{rows, "--model", "lr", "--ignore", "price", "--prefetch"} + common)["digest"]);
  EXPECT_EQ(
      train(quick + Words{"--config=" + config, folder.write("few", tagged_rows(4))})["samples"],
      36);

  for (const auto& [text, cause] :
       {std::pair("\nepoch = 1", "bad.toml:2: there is no setting 'epoch'"),
        {"dim = 0", "bad.toml:1: --dim: expected a whole number"},
        {"model = lr", "bad.toml:1: column 9 is not TOML"},
        {"json = 'no'", "bad.toml:1: 'json' takes true or false"}}) {
    EXPECT_THAT(output_of({"train", rows, "--config", folder.write("bad.toml", text)}, 2),
                HasSubstr(cause));
  }
}

TEST_F(DataJob, ANameStaysTextInFilesAndOnTheTerminal) {
  const std::string name = "../\x1b[2J\nforged";
  Client client({.device = "cpu"});
  client.table(name, {1}).pull(key_range(0, 1));
  const std::string saved = client.save(folder / "run").path;
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre("rows.csv", "run"));
  EXPECT_THAT(output_of({"checkpoint", "inspect", saved}),
              HasSubstr("../\\x1b[2J\\x0aforged: 1 rows"));
  EXPECT_THAT(output_of({"checkpoint", "inspect", "--json", saved}),
              HasSubstr(nlohmann::json(name).dump()));
  EXPECT_THAT(output_of({"train", folder / name}, 2), HasSubstr("../\\x1b[2J\n  forged"));
}

// docs/testing.md says what $HOTROW_TEST_DATA holds, and docs/data.md has these commands.
class RealData : public testing::Test {
 protected:
  void SetUp() override {
    if (environment("HOTROW_TEST_DATA").empty())
      GTEST_SKIP() << "set HOTROW_TEST_DATA to run the tests on real data";
  }
  static double auc_of(const std::string& training, const std::string& test,
                       const Words& flags = {}) {
    const std::string root = environment("HOTROW_TEST_DATA") + "/";
    return train(Words{root + training, "--test", root + test, "--device", "cpu"} +
                 flags)["test_auc"];
  }
};

TEST_F(RealData, AdultAndMovieLensReachPyTorchsScores) {
  EXPECT_GE(auc_of("adult/adult.data", "adult/adult.test",
                   {"--label", "15", "--positive", ">50K", "--ignore", "3", "--model", "lr", "--lr",
                    "0.6", "--epochs", "5"}),
            0.92);
  EXPECT_GE(auc_of("movielens/train.csv", "movielens/test.csv",
                   {"--label", "rating", "--threshold", "4", "--ignore", "timestamp", "--model",
                    "lr", "--lr", "0.2", "--epochs", "3"}),
            0.785);
}

TEST_F(RealData, TheOtherSetsTrainWithNoFlagsForTheirColumns) {
  EXPECT_GE(auc_of("avazu/train.csv", "avazu/test.csv"), 0.69);
  EXPECT_GE(auc_of("a9a-libsvm/train.svm.gz", "a9a-libsvm/test.svm.gz"), 0.89);
  EXPECT_GE(auc_of("criteo-csv/train.tiny.csv", "criteo-csv/test.csv.gz"), 0.65);
  // These are too small to judge by, so each is scored on itself.
  for (const char* file : {"criteo-csv/criteo_sample.txt", "criteo-libffm/train.ffm",
                           "other-text/vw_0001.dat", "parquet/criteo-merlin.parquet"})
    EXPECT_GE(auc_of(file, file, {"--epochs", "10"}), 0.9) << file;
}

}  // namespace
}  // namespace hotrow::test
