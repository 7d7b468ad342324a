#include <fcntl.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <set>

#include "host/checkpoint/series.h"
#include "host/checkpoint/verifier.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using checkpoint::Manifest;
using checkpoint::Storage;

// Every later version must pass this, with these files and these values.
TEST(FormatOne, TheFixtureOpensWholeAndTrainsOn) {
  const std::string series = fixture("format-1/series");
  EXPECT_EQ(restored_digest(series + "/step-000000003"), 0x69c374b031884174U);
  const Cluster cluster(3, {.device = "cpu", .data_dir = series});
  Client client = cluster.connect();
  const CheckpointInfo info = client.restore(".");
  EXPECT_EQ(info.step, 5U);
  EXPECT_EQ(info.parent, "step-000000003");
  EXPECT_EQ(info.metadata, (Metadata{{"note", "format 1"}}));
  EXPECT_EQ(client.version(), 5U);

  SmallModel model(client, 3);
  EXPECT_EQ(model.digest(), 0xdafe06702907d3c7U);
  EXPECT_EQ(model.tables()[0].stats(), (TableStats{23, 5, 0}));
  EXPECT_THAT(model.tables()[0].read(key_range(-1, 1)),
              testing::ElementsAre(-0.408803493F, -0.11016959F, 0.0404164381F));
  EXPECT_EQ(model.variables()[1].read(), Array::scalar((std::int64_t{1} << 40) + 10));
  model.step(5);
  EXPECT_EQ(model.digest(), 0xfb8bf84759ba04b3U);
}

class Manifests : public testing::Test {
 protected:
  Manifests() { std::filesystem::copy(fixture("format-1/series/step-000000003"), path); }

  // With a checksum that fits, as from a faulty or hostile writer.
  void rewrite(const std::function<void(Manifest&)>& change) const {
    Manifest manifest = checkpoint::from_json(original(), "");
    change(manifest);
    write_file(path + "/manifest.json", to_json(manifest));
  }
  static std::string original() {
    return read_file(fixture("format-1/series/step-000000003/manifest.json"));
  }

  TemporaryFolder folder;
  const std::string path = folder / "copy";
};

TEST_F(Manifests, AnyFlippedBitIsDamage) {
  const std::string text = original();
  for (std::size_t at = 0; at < text.size(); at += at < 100 ? 1 : 37) {
    std::string flipped = text;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    ASSERT_THAT([&] { checkpoint::from_json(flipped, "m"); }, fails_with<DataLoss>("m is damaged"))
        << at;
  }
}

TEST_F(Manifests, ALaterFormatIsNotTakenForDamage) {
  std::string rest = original().substr(original().find('\n'));
  rest.replace(rest.find("\"format_version\": 1"), 19, "\"format_version\": 3");
  const std::string text =
      fmt::format(R"({{"checksum": "{:016x}",{})", XXH3_64bits(rest.data(), rest.size()), rest);
  EXPECT_THAT([&] { checkpoint::from_json(text, "m"); },
              fails_with<InvalidArgument>("has format 3", "only formats 1 to 2"));
}

TEST_F(Manifests, OneThatLiesIsRefused) {
  const std::vector<std::pair<std::function<void(Manifest&)>, std::string>> lies = {
      {[](Manifest& m) { m.parts[0].file = "../" + m.parts[0].file; }, "not a name for a part"},
      {[](Manifest& m) { m.parts[0].file = "/dev/zero"; }, "not a name for a part"},
      {[](Manifest& m) { m.parent = {"..", 1}; }, "not a folder beside it"},
      {[](Manifest& m) { m.parent = {"copy", m.id}; }, "too many others"},
      {[](Manifest& m) { m.parts[0].bytes = 1ULL << 40; }, "larger than"},
      {[](Manifest& m) { m.parts[0].shard = 9; }, "from no shard"},
      {[](Manifest& m) { m.parts.erase(m.parts.begin()); }, "but its parts have"},
      {[](Manifest& m) { m.tables.erase("adam"); }, "not listed"},
      {[](Manifest& m) { m.tables["adam"].spec.dim = 0; }, "dim must be"},
      {[](Manifest& m) { m.tables["adam"].spec.dim = 4; }, "not as the manifest says"},
      {[](Manifest& m) { m.tables["adam"].spec.optimizer.kind = OptimizerKind::kAmsGrad; },
       "not as the manifest says"},
      {[](Manifest& m) { m.attachments["a"].shape = {3}; }, "0 of 3 bytes"},
      {[](Manifest& m) { m.parts[0].kind = checkpoint::PartKind::kAttachments; }, "not listed"},
      {[](Manifest& m) { m.variables["w"].shape = {6, 2}; }, "10 of 12 elements"},
      {[](Manifest& m) { m.variables["count"].dtype = DType::kInt32; },
       "not as the manifest says"}};
  for (const auto& [lie, problem] : lies) {
    rewrite(lie);
    EXPECT_THAT([&] { restored_digest(path); }, fails_with<DataLoss>(problem));
    EXPECT_THAT(checkpoint::Verifier(Storage::anywhere()).find_damage(path),
                testing::Contains(testing::HasSubstr(problem)));
  }
}

TEST_F(Manifests, NanInAPartNeverEntersARow) {
  const std::string part = part_of(path, "rows");
  std::string bytes = read_file(part);
  bytes.replace(bytes.size() - 4, 4, "\xff\xff\xff\x7f");
  write_file(part, bytes);
  rewrite([&](Manifest& manifest) {
    for (checkpoint::Part& listed : manifest.parts) {
      if (part.ends_with(listed.file)) listed.checksum = XXH3_64bits(bytes.data(), bytes.size());
    }
  });
  EXPECT_THAT([&] { restored_digest(path); }, fails_with<DataLoss>(part, "NaN or Inf"));
}

TEST(Series, AFolderThatHoldsAnotherStepIsDamaged) {
  namespace fs = std::filesystem;
  for (const bool is_swapped : {false, true}) {
    const TemporaryFolder folder;
    Client client = connect({.device = "cpu"});
    SmallModel model(client);
    std::vector<std::string> paths;
    for (std::uint32_t step = 1; step <= 3; ++step) {
      model.step(step);
      paths.push_back(client.save(folder.path(), {.step = step, .increments = 5}).path);
    }
    fs::rename(paths[2], folder / "newest");
    fs::copy(paths[1], paths[2]);
    if (is_swapped) {
      fs::remove_all(paths[1]);
      fs::rename(folder / "newest", paths[1]);
    }
    const std::string problem = paths[2] + " holds the checkpoint of step 2";
    EXPECT_THAT([&] { client.restore(folder.path()); }, fails_with<DataLoss>(problem));
    EXPECT_THAT(checkpoint::Verifier(Storage::anywhere()).find_damage(paths[2]),
                testing::Contains(testing::HasSubstr(problem)));
    EXPECT_EQ(client.resume(folder.path()).value_or(CheckpointInfo{}).step, is_swapped ? 1U : 2U);
  }
}

TEST(Series, ACheckpointThatWasSavedWithNoStepOpensUnderAnyName) {
  const TemporaryFolder folder;
  Client client = connect({.device = "cpu"});
  SmallModel model(client);
  model.step(0);
  client.save(folder / "step-000000007");
  EXPECT_EQ(restored_digest(folder.path()), model.digest());
}

TEST(CheckpointParts, LargeOnesAreReadAndCheckedWithoutThePageCache) {
  const TemporaryFolder folder;
  Client client = connect({.device = "cpu"});
  const Table table = client.table("t", {64});
  table.pull(key_range(-10'000, 20'001));  // Negative keys look like NaN.
  client.save(folder / "saved");
  const std::string part = part_of(folder / "saved", "rows");
  const auto restore_uncached = [&] {
    const FileDescriptor file(open(part.c_str(), O_RDONLY | O_CLOEXEC));
    EXPECT_EQ(fsync(file.get()), 0);
    EXPECT_EQ(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED), 0);
    Client other = connect({.device = "cpu"});
    other.restore(folder / "saved");
    return other.table("t", {64}).digest();
  };
  EXPECT_EQ(restore_uncached(), table.digest());
  damage(part, Damage::kBitFlipped);
  EXPECT_THAT(restore_uncached, fails_with<DataLoss>(part, "checksum"));
}

TEST(CheckpointParts, AShardReadsExactlyThoseThatCanHoldItsKeys) {
  for (const Sharding sharding : {Sharding::kHash, Sharding::kModulo}) {
    for (std::uint32_t pair = 0; pair < 36; ++pair) {
      const ShardMap written{1 + pair / 6, sharding};
      const ShardMap map{1 + pair % 6, sharding};
      std::set<std::pair<std::uint32_t, std::uint32_t>> shared;
      for (Key key = -500; key < 500; ++key)
        shared.emplace(written.shard_of(key), map.shard_of(key));
      for (std::uint32_t both = 0; both < written.count * map.count; ++both) {
        const std::uint32_t from = both / map.count;
        const std::uint32_t to = both % map.count;
        ASSERT_EQ(checkpoint::may_share_keys(written, from, map, to), shared.contains({from, to}));
      }
    }
  }
}

}  // namespace
}  // namespace hotrow::test
