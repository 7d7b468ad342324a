// Jobs that save, stop and go on, and the commands that read their checkpoints.
#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <sstream>

#include "host/train/metrics.h"
#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

Words on_servers(int servers, int workers = 1) {
  return {"--servers", std::to_string(servers), "--workers", std::to_string(workers)};
}

// The output of a command that must end with that status.
std::string output_of(const Words& arguments, int status) {
  Program program(arguments);
  EXPECT_EQ(program.finish(), status) << program.output();
  return program.output();
}

class Resume : public testing::Test {
 protected:
  // Every step saves, which leaves time to catch a job on its way.
  static int interrupt(const Words& job, std::uint64_t after_step, int signal) {
    Program program(Words{"train"} + job);
    program.await_line(fmt::format("step-{:09}", after_step));
    program.process().send_signal(signal);
    return program.finish();
  }

  TemporaryFolder folder;
  const std::string series = folder / "checkpoints";
  const Words saving = {"--checkpoint-dir", series};
  const Words clicks = {folder.write("clicks.tsv", criteo_lines(500)),
                        "--device",
                        "cpu",
                        "--batch-size",
                        "16",
                        "--dim",
                        "4"};
};

TEST_F(Resume, AJobKilledAtRandomStepsEndsWithTheDigestOfAnUndisturbedOne) {
  Random random(5);
  const Words schedule = {"--warmup-steps", "9", "--decay", "cosine", "--decay-steps", "200"};
  const std::vector<std::pair<Words, int>> jobs = {
      {{"--optimizer", "adagrad"}, 1},
      {{"--optimizer", "adam"}, 2},
      {Words{"--optimizer", "adam", "--model", "deepfm", "--dense", "server", "--prefetch"} +
           schedule,
       2}};
  for (const auto& [options, workers] : jobs) {
    std::filesystem::remove_all(series);
    Words job = clicks + Words{"--epochs", "4", "--shuffle-buffer", "20"} + options;

    const nlohmann::json undisturbed = train(job + on_servers(0, workers));
    job = job + saving;
    const Words often = job + Words{"--checkpoint-steps", "1", "--checkpoint-increments",
                                    std::to_string(3 * (workers - 1))};
    const std::uint64_t first = 1 + random.below(10);
    ASSERT_EQ(interrupt(often + on_servers(2, workers), first, SIGKILL), -SIGKILL);
    ASSERT_EQ(interrupt(often + on_servers(0, workers), 40 + random.below(10), SIGKILL), -SIGKILL);
    const nlohmann::json resumed = train(job + on_servers(3, workers));
    EXPECT_GE(resumed["resumed_steps"], 40);
    for (const char* field : {"digest", "steps", "samples", "rows"}) {
      EXPECT_EQ(resumed[field], undisturbed[field]) << field << " of " << options[1];
    }
  }
}

TEST_F(Resume, FromEveryKindOfPlaceInAnEpochWithPrefetchedRows) {
  const Words job =
      clicks + Words{"--epochs", "2", "--prefetch", "--decay", "linear", "--decay-steps", "99"};
  const nlohmann::json whole =
      train(job + saving + Words{"--checkpoint-steps", "1", "--checkpoint-keep", "0"});
  EXPECT_EQ(whole["digest"], train(job)["digest"]);
  for (const int step : {64, 63, 33, 32, 31, 1}) {  // An epoch has 32.
    for (const std::string& name : names_in(series)) {
      if (name > fmt::format("step-{:09}", step)) std::filesystem::remove_all(series + '/' + name);
    }
    const nlohmann::json resumed = train(job + saving + Words{"--checkpoint-keep", "0"});
    EXPECT_EQ(resumed["resumed_steps"], step);
    EXPECT_EQ(resumed["digest"], whole["digest"]) << step;
  }
}

TEST_F(Resume, SigtermFinishesTheStepAndSaves) {
  const Words job = {"--generate", "10000000000",      "--device", "cpu",         "--model",
                     "lr",         "--shuffle-buffer", "1",        "--log-steps", "1"};
  for (const int workers : {1, 2}) {
    std::filesystem::remove_all(series);
    Program program(Words{"train"} + job + saving + on_servers(2 * (workers - 1), workers));
    program.await_line("step 1 ");
    EXPECT_THAT(output_of(Words{"train"} + job + saving, 2), HasSubstr("another job is using"));
    // A scheduler signals every process. A worker that heard of it alone would leave alone.
    std::vector<pid_t> others;
    for (const char* name : {"server 0", "server 1", "worker 0", "worker 1"}) {
      if (workers == 2) others.push_back(program.pid_of(name));
    }
    program.process().send_signal(SIGTERM);
    for (const pid_t other : others) kill(other, SIGTERM);
    EXPECT_EQ(program.finish(), -SIGTERM) << program.output();
    const std::string line = program.await_line("stopped after step ");
    const int step = std::stoi(line.substr(line.find("step ") + 5));
    EXPECT_THAT(names_in(series), testing::ElementsAre(fmt::format("step-{:09}", step)))
        << program.output();

    // One epoch of just those samples ends in the same state.
    Words shorter = job + on_servers(0, workers);
    shorter[1] = std::to_string(256 * step);
    const Words frozen = {"--generate", "1", "--device", "cpu", "--model", "lr", "--warm-start"};
    train(shorter + Words{"--epochs", "1", "--checkpoint-dir", folder / std::to_string(workers)});
    EXPECT_EQ(train(frozen + Words{series})["digest"],
              train(frozen + Words{folder / std::to_string(workers)})["digest"]);
  }
}

TEST_F(Resume, AJobOnAnotherMachineIsRefusedUntilTheFirstHasEnded) {
  const Words job = Words{"train", "--device", "cpu", "--model", "lr", "--log-steps", "1"} + saving;
  Program first(job + Words{"--generate", "10000000000"});
  first.await_line("step 1 ");
  Program second(job + Words{"--generate", "64"}, file_faults("NFS", "1"));
  EXPECT_EQ(second.finish(), 2);
  EXPECT_THAT(second.output(), HasSubstr("another job is using " + series));
  first.process().send_signal(SIGKILL);
  first.finish();
  EXPECT_EQ(Program(job + Words{"--generate", "64"}, file_faults("NFS", "1")).finish(), 0);
}

TEST_F(Resume, ASeriesWithNoLockFileGetsOneThatItsOtherUsersCanOpen) {
  using std::filesystem::perms;
  const nlohmann::json whole = train(clicks + saving);
  ASSERT_TRUE(std::filesystem::remove(series + "/.lock"));
  std::filesystem::permissions(series, perms::owner_all | perms::group_all);
  EXPECT_EQ(train(clicks + saving)["digest"], whole["digest"]);
  EXPECT_EQ(std::filesystem::status(series + "/.lock").permissions(),
            perms::owner_read | perms::owner_write | perms::group_read | perms::group_write);
}

TEST_F(Resume, ItSavesByTheClockToo) {
  Program program(Words{"train", "--generate", "10000000000", "--device", "cpu",
                        "--checkpoint-minutes", "0.001"} +
                  saving);
  EXPECT_THAT(program.await_line("saved "), HasSubstr(series));
}

TEST_F(Resume, DamageIsNamedByVerifyAndTrainFallsBack) {
  const Words job = clicks + saving + Words{"--checkpoint-steps", "10"};
  const nlohmann::json whole = train(job);
  EXPECT_THAT(names_in(series),
              testing::ElementsAre("step-000000020", "step-000000030", "step-000000032"));
  EXPECT_EQ(whole["checkpoint"], series + "/step-000000032");
  for (const Damage how : kAllDamage) {
    EXPECT_THAT(output_of({"checkpoint", "verify", series}, 0), testing::Not(HasSubstr("damaged")));
    const std::string part = part_of(series, "rows");
    damage(part, how);
    const auto verdict =
        nlohmann::json::parse(output_of({"checkpoint", "verify", series, "--json"}, 1));
    EXPECT_THAT(verdict["checkpoints"][0]["damage"][0], HasSubstr(part));
    EXPECT_EQ(verdict["checkpoints"][1]["whole"], true);
    EXPECT_THAT(output_of({"predict", "--checkpoint", series, clicks[0]}, 1), HasSubstr(part));
    EXPECT_THAT(
        output_of(Words{"train"} + job + on_servers(2), 0),
        testing::AllOf(HasSubstr(part), HasSubstr("falling back to " + series + "/step-000000030"),
                       HasSubstr(whole["digest"].get<std::string>())));
  }
}

TEST_F(Resume, ByDefaultDamageToAChainLeavesTheChainBefore) {
  const Words job =
      clicks + saving + Words{"--checkpoint-steps", "4", "--checkpoint-increments", "3"};
  const nlohmann::json whole = train(job);
  damage(part_of(series + "/step-000000020", "rows"), Damage::kBitFlipped);
  const nlohmann::json resumed = train(job);
  EXPECT_EQ(resumed["resumed_steps"], 16);
  EXPECT_EQ(resumed["digest"], whole["digest"]);
}

TEST_F(Resume, AFullDiskStopsOnlyTheLastSave) {
  const Words job = clicks + saving + Words{"--checkpoint-steps", "10"};
  train(job);
  const std::vector<std::string> before = names_in(series);
  Program program(Words{"train", "--epochs", "2"} + job, file_faults("FULL", "3"));
  EXPECT_EQ(program.finish(), 1);
  for (const char* text : {"step 40 was not saved", "step 60 was not saved",
                           "No space left on device", "step 64 could not be saved"}) {
    EXPECT_THAT(program.output(), HasSubstr(text));
  }
  EXPECT_EQ(names_in(series), before);
  EXPECT_EQ(train(job + Words{"--epochs", "2"})["digest"],
            train(clicks + Words{"--epochs", "2"})["digest"]);
}

TEST_F(Resume, AChangedModelOrDataIsNoticed) {
  const Words job = Words{"train"} + clicks + saving;
  train(clicks + saving + Words{"--epochs", "2", "--model", "deepfm"});
  const Words same = job + Words{"--epochs", "2", "--model", "deepfm"};
  const std::vector<std::pair<Words, std::string>> changes = {
      {job + Words{"--model", "wide-deep"}, "--model deepfm, but this job has wide-deep"},
      {job + Words{"--model", "deepfm"}, "past --epochs 1"},
      {same + Words{"--optimizer", "adam", "--servers", "2"},
       "--optimizer adagrad, but this job has adam"},
      {same + Words{"--dense", "server"}, "--dense allreduce, but this job has server"},
      {same + Words{"--seed", "3"}, "--seed 0, but this job has 3"},
      {same + Words{"--lr", "0.5"}, "--warm-start"},
      {same + Words{clicks[0]}, "1 file(s), but this job has 2"}};
  for (const auto& [command, problem] : changes)
    EXPECT_THAT(output_of(command, 2), HasSubstr(problem));

  std::string data = read_file(clicks[0]);
  write_file(clicks[0], data);
  EXPECT_THAT(output_of(same, 0), HasSubstr("resumed   after step 64"));
  data[data.find('\n', data.size() / 2) + 1] ^= 1;  // one label
  write_file(clicks[0], data);
  EXPECT_THAT(output_of(same, 2), HasSubstr("other data: " + clicks[0]));
  EXPECT_THAT(names_in(series), testing::ElementsAre("step-000000064"));
}

TEST_F(Resume, AWarmStartGoesOnAsIfTheNewFilesHadFollowed) {
  const std::string first = folder.write("first.tsv", criteo_lines(160));
  const Words options = {"--shuffle-buffer", "1", "--optimizer", "adam"};
  Words earlier = clicks + options;
  earlier[0] = first;
  train(earlier + saving);
  const Words warm =
      clicks + options + Words{"--warm-start", series, "--checkpoint-dir", folder / "next/day"};
  const nlohmann::json result = train(warm + on_servers(2));
  EXPECT_EQ(result["steps"], 32);
  EXPECT_EQ(result["digest"], train(Words{first} + clicks + options)["digest"]);
  EXPECT_EQ(train(warm)["resumed_steps"], 32);

  EXPECT_THAT(output_of(Words{"train"} + clicks + Words{"--warm-start", series}, 2),
              HasSubstr("--optimizer adam, but this job has adagrad"));
  EXPECT_THAT(output_of(Words{"train"} + clicks + Words{"--warm-start", fixture("ones")}, 2),
              HasSubstr("none of this model's tables"));
}

TEST_F(Resume, PredictScoresRowsAsTrainingDidWithLabelsOrWithout) {
  std::string unlabelled;
  std::vector<train::Prediction> predictions;
  for (unsigned number = 450; number < 550; ++number) {
    unlabelled += criteo_line(number).substr(2) + '\n';
    predictions.push_back({0, number % 3 == 0 ? 1.F : 0.F});
  }
  const std::string test =
      folder.write("test.tsv", criteo_lines(550).substr(criteo_lines(450).size()));
  const std::string bare = folder.write("bare.tsv", unlabelled + std::string(38, '\t') + '\n');
  const auto scores_from = [&](const std::string& saved) {
    const std::string output =
        output_of({"predict", "--checkpoint", saved, bare, "--device", "cpu"}, 0);
    const std::size_t second_line = output.find('\n') + 1;
    EXPECT_THAT(output.substr(0, second_line), HasSubstr("it has no label"));
    return output.substr(second_line);
  };
  for (const char* dense : {"allreduce", "server"}) {
    std::filesystem::remove_all(series);
    const nlohmann::json trained =
        train(clicks + saving + on_servers(2) + Words{"--test", test, "--dense", dense});
    const std::string scores = scores_from(series);
    EXPECT_EQ(std::ranges::count(scores, '\n'), 101);
    std::istringstream lines(scores);
    train::LabelScorer scored;
    for (const train::Prediction& prediction : predictions) {
      double probability = 0;
      lines >> probability;
      scored.add({static_cast<float>(std::log(probability / (1 - probability))), prediction.label});
    }
    EXPECT_NEAR(scored.score().logloss.value_or(0), trained["test_logloss"], 1e-5);
    EXPECT_THAT(output_of({"predict", "--checkpoint", series, test, "--device", "cpu"}, 0),
                HasSubstr(fmt::format("AUC {:.4f}", trained["test_auc"].get<double>())));

    output_of({"checkpoint", "export", series, folder / "export"}, 0);
    output_of({"checkpoint", "import", folder / "export", folder / dense}, 0);
    EXPECT_EQ(scores_from(folder / dense), scores);
  }
  // An export has no optimizer state, so any optimizer may start from it, but no job resumes.
  train(clicks + Words{"--warm-start", folder / "server", "--optimizer", "adam"});
  std::filesystem::rename(folder / "server", series + "/step-000000099");
  EXPECT_THAT(output_of(Words{"train"} + clicks + saving, 2), HasSubstr("not from hotrow train"));
  EXPECT_THAT(output_of({"predict", "--checkpoint", fixture("ones"), bare}, 2),
              HasSubstr("not from hotrow train"));
}

// Every later version must pass this.
TEST_F(Resume, AJobOfFormatOneGoesOn) {
  std::filesystem::copy(fixture("format-1/job"), series, std::filesystem::copy_options::recursive);
  const Words job =
      Words{"--generate", "8", "--batch-size", "4", "--model", "lr", "--device", "cpu"} + saving;
  EXPECT_EQ(train(job + Words{"--epochs", "1"})["digest"], "6f5298fcc8e3424e");
  const nlohmann::json longer = train(job + Words{"--epochs", "2"});
  EXPECT_EQ(longer["resumed_steps"], 2);
  EXPECT_EQ(longer["steps"], 4);
  EXPECT_THAT(output_of({"checkpoint", "inspect", series}, 0),
              testing::AllOf(HasSubstr("step      4"), HasSubstr("table     C1/weight"),
                             HasSubstr("model: lr"), HasSubstr("older")));
}

// Every later version must pass this. The fixture is from the middle of an epoch of format 1, and
// the digest is the one that the job had there when nothing interrupted it.
TEST_F(Resume, AnEpochOfFormatOneEndsWithItsRemainingSamples) {
  std::filesystem::copy(fixture("format-1/interrupted"), series,
                        std::filesystem::copy_options::recursive);
  std::string text = "y,user,tags\n";
  for (int row = 0; row < 200; ++row)
    text += fmt::format("{},{},t{} t{}\n", row % 3 % 2, row, row % 5, row % 7 % 5);
  const Words job = Words{folder.write("rows.csv", text),
                          "--device=cpu",
                          "--model=lr",
                          "--epochs=1",
                          "--batch-size=16",
                          "--shuffle-buffer=50",
                          "--prefetch",
                          "--checkpoint-steps=1",
                          "--checkpoint-keep=0"} +
                    saving;
  const nlohmann::json resumed = train(job);
  EXPECT_EQ(resumed["resumed_steps"], 5);
  EXPECT_EQ(resumed["digest"], "958df6bc9a321823");
  for (int step = 9; step <= 13; ++step)
    std::filesystem::remove_all(fmt::format("{}/step-{:09}", series, step));
  EXPECT_EQ(train(job)["digest"], resumed["digest"]);
}

TEST_F(Resume, ACudaJobGoesOnOnTheCpuAndTheReverse) {
  HOTROW_NEED_GPUS(1);
  const Words job = {"--generate", "256",         "--batch-size", "64",        "--dim",
                     "4",          "--optimizer", "adam",         "--prefetch"};
  const double expected = train(job + Words{"--epochs", "3", "--device", "cpu"})["test_logloss"];
  const auto run = [&](int epochs, const char* device) {
    return train(job + saving + Words{"--epochs", std::to_string(epochs), "--device", device});
  };
  const nlohmann::json on_gpu = run(1, "cuda");
  EXPECT_EQ(run(1, "cpu")["digest"], on_gpu["digest"]);
  const nlohmann::json on_cpu = run(2, "cpu");
  EXPECT_EQ(run(2, "cuda")["digest"], on_cpu["digest"]);
  EXPECT_NEAR(run(3, "cuda")["test_logloss"], expected, 1e-4);
}

}  // namespace
}  // namespace hotrow::test
