// A real server whose disk, or whose life, ends at each point of a save.
#include <set>
#include <sstream>

#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

// Two servers, of which one is a process with tests/support/file_faults.cpp in it.
class FaultyCluster {
 public:
  FaultyCluster(const std::string& data_dir, int faulty, const std::string& fault,
                const std::string& value)
      : process_({"serve", "--device", "cpu", "--data-dir", data_dir, "--shard",
                  std::to_string(faulty) + "/2"},
                 file_faults(fault, value)),
        healthy_({.shard = 1 - faulty, .shard_count = 2, .device = "cpu", .data_dir = data_dir}),
        client_([&] {
          ClientOptions options{.servers = {healthy_.address()}, .device = "cpu"};
          options.servers.insert(options.servers.begin() + faulty, process_.served_address());
          return options;
        }()) {}

  Client& client() { return client_; }

 private:
  Program process_;
  Server healthy_;
  Client client_;
};

struct FaultCase {
  std::string name;
  std::string fault;
  int shard;
  // Whether it saves the next step of a series, or over the one checkpoint.
  bool is_series;
};

class SaveFault : public testing::TestWithParam<FaultCase> {};
INSTANTIATE_TEST_SUITE_P(, SaveFault,
                         testing::Values(FaultCase{"KillingShard0", "KILL", 0, true},
                                         FaultCase{"KillingShard0AsItOverwrites", "KILL", 0, false},
                                         FaultCase{"KillingShard1", "KILL", 1, true},
                                         FaultCase{"FillingShard0sDisk", "FULL", 0, true},
                                         FaultCase{"FillingShard1sDiskAsItOverwrites", "FULL", 1,
                                                   false}),
                         [](const auto& each) { return each.param.name; });

TEST_P(SaveFault, AtAnyPointLeavesAWholeCheckpoint) {
  const FaultCase& fault = GetParam();
  const auto options = [&](std::uint64_t step) {
    return fault.is_series ? SaveOptions{.step = step, .keep = 1} : SaveOptions{};
  };
  int kept_older = 0;
  for (int call = 1;; ++call) {
    const TemporaryFolder folder;
    const std::string path = folder / "saved";
    Client embedded({.device = "cpu"});
    SmallModel reference(embedded);
    reference.step(0);
    embedded.save(path, options(1));
    const std::uint64_t older = reference.digest();
    reference.step(1);
    const std::uint64_t newer = reference.digest();
    embedded.close();

    std::optional<FaultyCluster> cluster(std::in_place, folder.path(), fault.shard, fault.fault,
                                         std::to_string(call));
    SmallModel model(cluster->client());
    cluster->client().restore(path);
    model.step(1);
    try {
      cluster->client().save(path, options(2));
      EXPECT_EQ(restored_digest(path), newer);
      break;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::HasSubstr(fault.fault == "FULL" ? "No space left on device"
                                                                         : "lost the connection"));
    }
    const std::uint64_t found = restored_digest(path);
    ASSERT_THAT(found, testing::AnyOf(older, newer)) << "at call " << call;
    kept_older += found == older ? 1 : 0;
    if (fault.fault == "FULL") {
      EXPECT_EQ(model.digest(), newer) << "the server goes on";
    }
    cluster.reset();

    // The next save clears away whatever was left.
    Client next({.device = "cpu"});
    next.restore(path);
    next.save(path, options(3));
    EXPECT_EQ(names_in(path).size(), fault.is_series ? 1U : 3U) << "at call " << call;
  }
  EXPECT_GE(kept_older, 8);
}

// NFS may report a failed write only when the file is closed.
TEST(FailedClose, OfAPartOrTheManifestFailsTheSave) {
  for (const char* name : {".safetensors", "manifest.json"}) {
    const TemporaryFolder folder;
    FaultyCluster cluster(folder.path(), 0, "CLOSE", name);
    SmallModel(cluster.client()).step(0);
    EXPECT_THAT([&] { cluster.client().save("saved"); },
                fails_with<IoError>(std::string(name) + ": Disk quota exceeded"));
    EXPECT_FALSE(std::filesystem::exists(folder / "saved/manifest.json"));
  }
}

TEST(FailedClose, OfAPartThatIsClosedEarlyFailsTheSave) {
  // The first 256 parts stay open while they wait for the disk.
  constexpr int kParts = 257;
  const TemporaryFolder folder;
  Environment faults = file_faults("CLOSE", "-00256.safetensors");
  faults.merge(file_faults("GATE", folder.write("gate", "")));
  Program server({"serve", "--device", "cpu", "--data-dir", folder.path()}, faults);
  Client client({.servers = {server.served_address()}, .device = "cpu"});
  // No two of this size share a part.
  for (int i = 0; i < kParts; ++i)
    client.variable("v" + std::to_string(i), Zeros{}, {.shape = Shape{132'000}});
  EXPECT_THAT([&] { client.save("saved"); }, fails_with<IoError>("00256.safetensors: Disk quota"));
}

TEST(FailedClose, OfAnExportLeavesNoFile) {
  const TemporaryFolder folder;
  Program program({"checkpoint", "export", fixture("format-1/series"), folder.path()},
                  file_faults("CLOSE", "model.safetensors"));
  EXPECT_EQ(program.finish(), 1);
  EXPECT_THAT(program.output(), testing::HasSubstr("Disk quota exceeded"));
  EXPECT_THAT(names_in(folder.path()), testing::IsEmpty());
}

TEST(SaveOrder, TheManifestIsCommittedLastAfterEverythingIsSynced) {
  const TemporaryFolder folder;
  FaultyCluster cluster(folder.path(), 0, "TRACE", folder / "trace");
  SmallModel(cluster.client()).step(0);
  const std::string path = cluster.client().save("saved").path;

  std::set<std::string> unsynced;
  std::vector<std::string> calls;
  std::istringstream trace(read_file(folder / "trace"));
  for (std::string line; std::getline(trace, line); calls.push_back(line)) {
    const std::string file = line.substr(line.find(' '));
    if (line.starts_with("write")) unsynced.insert(file);
    if (line.starts_with("sync")) unsynced.erase(file);
  }
  EXPECT_THAT(unsynced, testing::IsEmpty());
  EXPECT_THAT(calls, testing::Contains("sync " + folder.path() + ' '));
  ASSERT_GT(calls.size(), 10U);
  EXPECT_THAT(std::vector(calls.end() - 3, calls.end()),
              testing::ElementsAre("sync " + path + ' ', "rename " + path + " manifest.json",
                                   "sync " + path + ' '));
}

TEST(SaveOrder, TrainingGoesOnWhileTheDiskIsBusy) {
  const TemporaryFolder folder;

  FaultyCluster cluster(folder.path(), 0, "GATE", folder.write("gate", ""));
  SmallModel model(cluster.client());
  model.step(0);
  const std::uint64_t digest = model.digest();
  const SaveTicket ticket = cluster.client().save_async("saved", {.step = 1});
  model.steps(1, 5);
  EXPECT_FALSE(ticket.is_done());
  EXPECT_THAT([&] { restored_digest(folder / "saved"); }, fails_with<DataLoss>("cut short"));
  std::filesystem::remove(folder / "gate");
  EXPECT_EQ(restored_digest(ticket.wait().path), digest);
}

}  // namespace
}  // namespace hotrow::test
