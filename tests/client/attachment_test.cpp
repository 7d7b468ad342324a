// Arrays that are attached to a checkpoint, and reading a checkpoint's files no more than needed.
#include <fmt/format.h>

#include <fstream>
#include <random>

#include "host/checkpoint/verifier.h"
#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using Arrays = std::map<std::string, Attachment>;

Attachment random_array(const std::string& dtype, const Shape& shape, std::size_t bytes) {
  std::vector<std::uint64_t> words(bytes / 8 + 1);
  std::mt19937_64 random(bytes);
  std::ranges::generate(words, std::ref(random));
  const std::span all = std::as_bytes(std::span(words)).first(bytes);
  return {dtype, shape, {all.begin(), all.end()}};
}

SaveOptions attaching(const Arrays& arrays, SaveOptions options = {}) {
  for (const auto& [name, array] : arrays)
    options.attachments[name] = {array.dtype, array.shape, array.bytes};
  return options;
}

// By all of this process's threads.
std::uint64_t bytes_read() {
  std::string label;
  std::uint64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  EXPECT_EQ(label, "rchar:");
  return bytes;
}

class Attachments : public Checkpoints {
 protected:
  // Its floats include NaN.
  const Arrays small{{"a", random_array("F32", {50, 20}, 4000)}};
};

TEST_F(Attachments, AnyNumberAndSizeComeBackThroughAShardWithLittleMemory) {
  Arrays arrays{{"a odd", random_array("BOOL", {3}, 3)},
                {"b spans files", random_array("F64", {5, 1 << 20}, 40 << 20)},
                {"c empty", random_array("BF16", {2, 0}, 0)},
                {"d scalar", random_array("I64", {}, 8)}};
  for (int i = 0; i < 1500; ++i) arrays[fmt::format("e{}", i)] = random_array("U8", {i}, i);
  Deployed job(folder, 2, "cpu", {}, 8 << 20);
  const CheckpointInfo info = job.client.save(path, attaching(arrays));
  for (Client* reader : {&client, &job.client}) {
    const CheckpointContents contents = reader->read_checkpoint(path);
    EXPECT_EQ(contents.info.bytes, info.bytes);
    EXPECT_TRUE(contents.attachments == arrays);
  }
  EXPECT_THAT(checkpoint::Verifier(checkpoint::Storage::anywhere()).find_damage(path),
              testing::IsEmpty());
}

TEST_F(Attachments, TheyAreInNoLaterCheckpoint) {
  SmallModel(client).step(0);
  client.save(path, attaching(small, {.step = 1, .increments = 1}));
  EXPECT_THAT(read_file(path + "/step-000000001/manifest.json"),
              testing::HasSubstr("\"format_version\": 2"));
  EXPECT_EQ(restored_digest(path), digest_after(1));
  Client other({.device = "cpu"});
  other.restore(path);
  other.save(folder / "restored");
  client.save(path, {.step = 2, .increments = 1});
  for (const std::string& later : {path + "/step-000000002", std::string(folder / "restored")}) {
    EXPECT_THAT(client.read_checkpoint(later).attachments, testing::IsEmpty());
    EXPECT_THAT(read_file(later + "/manifest.json"), testing::HasSubstr("\"format_version\": 1"));
  }
}

TEST_F(Attachments, ReadingChangesNothingEvenDuringASave) {
  Deployed job(folder, 2);
  SmallModel model(job.client, 3);
  job.client.save(path, attaching(small));
  const Array count = model.variables()[1].read();
  model.step(0);
  Client reader = job.cluster.connect();
  CheckpointContents contents;
  const Progress read = [&] { contents = reader.read_checkpoint(path, {.variables = true}); };
  job.client.save(folder / "next", {.progress = read});
  EXPECT_TRUE(contents.attachments == small);
  const std::vector<std::int64_t> expected = count.to_vector<std::int64_t>();
  EXPECT_THAT(contents.variables["count"].bytes,
              testing::ElementsAreArray(std::as_bytes(std::span(expected))));
  EXPECT_EQ(model.digest(), digest_after(1));
  EXPECT_EQ(restored_digest(folder / "next"), digest_after(1));
  EXPECT_THAT([&] { reader.read_checkpoint("../outside"); },
              fails_with<InvalidArgument>("outside its data folder"));
}

TEST_F(Attachments, AReaderFollowsAJobThatRemovesItsCheckpoint) {
  Arrays many;
  for (int i = 0; i < 1025; ++i) many[std::to_string(i)] = random_array("U8", {1}, 1);
  client.save(path, attaching(many, {.step = 1}));
  const Progress move_on = [&, has_moved = false]() mutable {
    if (!std::exchange(has_moved, true))
      client.save(path, attaching(small, {.step = 2, .keep = 1}));
  };
  const CheckpointContents contents =
      Client({.device = "cpu"}).read_checkpoint(path, {.progress = move_on});
  EXPECT_EQ(contents.info.step, 2U);
  EXPECT_TRUE(contents.attachments == small);
}

TEST_F(Attachments, DamageIsNamed) {
  for (const Damage how : kAllDamage) {
    client.save(path, attaching(small));
    const std::string part = part_of(path, "attachments");
    damage(part, how);
    EXPECT_THAT([&] { client.read_checkpoint(path); }, fails_with<DataLoss>(part));
    EXPECT_THAT(checkpoint::Verifier(checkpoint::Storage::anywhere()).find_damage(path),
                testing::Contains(testing::HasSubstr(part)));
  }
}

TEST_F(Attachments, OneThatIsMalformedIsRefused) {
  const std::vector<std::pair<Arrays, std::string>> cases = {
      {{{"a", random_array("float32", {1}, 4)}}, "unknown dtype"},
      {{{"a", random_array("F32", {2}, 4)}}, "has 4 bytes, but its shape takes 8"},
      {{{"a", random_array("F32", {-1}, 4)}}, "negative"},
      {{{"", random_array("F32", {1}, 4)}}, "name"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { client.save(path, attaching(each.first)); },
                fails_with<InvalidArgument>(each.second));
  }
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(Checkpoints, VariablesThatShareAFileHaveItReadOnceToCheckAndOnceToLoad) {
  const auto declare = [](Client& declarer, float offset) {
    std::vector<Variable> variables;
    for (int i = 0; i < 200; ++i) {
      const std::vector<float> values(4096, static_cast<float>(i) + offset);
      variables.push_back(declarer.variable(std::to_string(i * 77 % 200), Array(values)));
    }
    return variables;
  };
  const std::vector<Variable> saved = declare(client, 0);
  const std::uint64_t bytes = client.save(path).bytes;
  for (const bool declares_first : {false, true}) {
    Client other({.device = "cpu"});
    if (declares_first) declare(other, 1);
    const std::uint64_t before = bytes_read();
    other.restore(path);
    const std::vector<Variable> restored = declare(other, 1);
    EXPECT_LT(bytes_read() - before, bytes * 5 / 2);
    for (std::size_t i = 0; i < saved.size(); ++i) ASSERT_EQ(restored[i].read(), saved[i].read());
  }
}

TEST_F(Checkpoints, ARestoredVariableThatIsDroppedIsNotCarriedOn) {
  SmallModel(client).step(0);
  client.save(path);
  Deployed job(folder, 2);
  job.client.restore(path);
  job.client.drop_restored_variables({"w", "unknown"});
  job.client.save(folder / "next");
  const auto variables = client.read_checkpoint(folder / "next", {.variables = true}).variables;
  EXPECT_TRUE(variables.contains("count"));
  EXPECT_FALSE(variables.contains("w"));
}

}  // namespace
}  // namespace hotrow::test
