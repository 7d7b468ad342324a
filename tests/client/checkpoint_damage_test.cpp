// Checkpoints that are damaged, given up or removed.
#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

TEST_F(Checkpoints, DamageIsNamedAndNeverLoaded) {
  SmallModel model(client);
  for (const char* kind : {"rows", "removals", "variables", "manifest"}) {
    for (const Damage how : kAllDamage) {
      fs::remove_all(path);
      model.tables()[0].pull(key_range(900, 5));
      const std::uint64_t older = model.digest();
      client.save(path, {.step = 1, .increments = 1});
      model.tables()[0].erase(key_range(900, 5));
      model.step(1);
      const std::string newest = client.save(path, {.step = 2, .increments = 1}).path;
      const std::string file =
          kind == std::string("manifest") ? newest + "/manifest.json" : part_of(newest, kind);
      damage(file, how);

      Deployed empty(folder, 2);
      Deployed busy(folder, 2);
      SmallModel(busy.client).steps(0, 2);
      for (Deployed* job : {&empty, &busy}) {
        const SmallModel held(job->client);
        const std::uint64_t before = held.digest();
        EXPECT_THAT([&] { job->client.restore(newest); },
                    fails_with<DataLoss>(fs::path(file).filename().string()));
        EXPECT_EQ(held.digest(), before) << file;
      }
      EXPECT_EQ(empty.client.resume(path).value_or(CheckpointInfo{}).step, 1U);
      EXPECT_EQ(SmallModel(empty.client).digest(), older);
    }
  }
}

TEST_F(Checkpoints, ResumeSetsDamageAsideButNeverStartsOverItself) {
  EXPECT_FALSE(client.resume(path));
  EXPECT_THAT([&] { client.restore(path); }, fails_with<InvalidArgument>("no checkpoint", path));
  SmallModel(client).step(0);
  for (const std::uint64_t step : {9, 10}) client.save(path, {.step = step});
  damage(part_of(path, "rows"), Damage::kBitFlipped);
  EXPECT_TRUE(client.resume(path));
  EXPECT_THAT(names_in(path), ElementsAre("step-000000009", "step-000000010.damaged"));
  damage(part_of(path, "rows"), Damage::kBitFlipped);
  EXPECT_THAT([&] { client.resume(path); }, fails_with<DataLoss>("no checkpoint in", "is whole"));
  EXPECT_THAT(names_in(path), ElementsAre("step-000000009", "step-000000010.damaged"));
  // Nor is a lost manifest taken for a save that was cut short.
  fs::remove(path + "/step-000000009/manifest.json");
  EXPECT_THAT([&] { client.resume(path); }, fails_with<DataLoss>("manifest.json is missing"));
}

TEST_F(Checkpoints, RetentionKeepsTheNewestAndTheirParents) {
  SmallModel model(client);
  for (std::uint64_t step = 5; step <= 100; step += 5) client.save(path, {.step = step, .keep = 3});
  EXPECT_THAT(names_in(path), ElementsAre("step-000000090", "step-000000095", "step-000000100"));

  const std::string series = folder / "chains";
  const std::vector<std::size_t> kept = {1, 2, 3, 4, 2, 3, 4, 2};
  for (std::uint32_t step = 0; step < kept.size(); ++step) {
    model.step(step);
    client.save(series, {.step = step, .keep = 2, .increments = 2});
    const std::vector<std::string> names = names_in(series);
    ASSERT_EQ(names.size(), kept[step]) << step;
    const auto oldest = static_cast<std::uint32_t>(step + 1 - names.size());
    EXPECT_EQ(restored_digest(series + '/' + names.front()), digest_after(oldest + 1));
    EXPECT_EQ(restored_digest(series), digest_after(step + 1));
  }
}

TEST_F(Checkpoints, OtherPeoplesFilesAreNeverRemovedOrReplaced) {
  client.save(path, {.step = 1});
  write_file(path + "/step-000000001/notes.txt", "mine");
  client.save(path, {.step = 2, .keep = 1});
  client.save(path, {.step = 3, .keep = 1});
  EXPECT_THAT(names_in(path + "/step-000000001"), ElementsAre("notes.txt"));
  EXPECT_THAT([&] { client.save(path); }, fails_with<InvalidArgument>("needs a step"));
  EXPECT_THAT([&] { client.save(path, {.step = 2}); },
              fails_with<InvalidArgument>("older than", "step-000000003"));
  EXPECT_THAT([&] { client.save(path + "/step-000000003", {.step = 4}); },
              fails_with<InvalidArgument>("is one checkpoint"));

  const std::string manifest = folder.write("manifest.json", "{}");
  EXPECT_THAT([&] { client.save(folder.path()); }, fails_with<InvalidArgument>("is not replaced"));
  EXPECT_THAT([&] { client.save(manifest); }, fails_with<InvalidArgument>("is not a folder"));
  EXPECT_EQ(read_file(manifest), "{}");
}

TEST_F(Checkpoints, ABrokenChainIsRefusedAndNotBuiltOn) {
  SmallModel model(client);
  const auto save = [&](const char* name) { return client.save(folder / name, {.increments = 9}); };
  save("a");
  EXPECT_EQ(save("b").parent, "a");
  EXPECT_THAT([&] { save("a"); }, fails_with<InvalidArgument>("b builds on it"));

  fs::rename(folder / "a", folder / "elsewhere");
  EXPECT_THAT([&] { restored_digest(folder / "b"); },
              fails_with<DataLoss>(folder / "a", "is missing"));
  model.step(0);
  EXPECT_EQ(save("c").parent, "");
  EXPECT_EQ(restored_digest(folder / "c"), digest_after(1));
  fs::rename(folder / "c", folder / "a");
  EXPECT_THAT([&] { restored_digest(folder / "b"); }, fails_with<DataLoss>("has been replaced"));
}

TEST_F(Checkpoints, ASaveThatIsGivenUpLeavesNothingAndTheNextIsFull) {
  Deployed job(folder, 2);
  SmallModel model(job.client);
  job.client.save(path, {.step = 1, .increments = 5});
  model.step(0);
  const Progress interfere = [&] {
    Client other = job.cluster.connect();
    other.save(folder / "other");
  };
  EXPECT_THAT([&] { job.client.save(path, {.step = 2, .increments = 5, .progress = interfere}); },
              fails_with<Unavailable>("another client is saving"));
  EXPECT_THAT(names_in(path), ElementsAre("step-000000001"));
  EXPECT_EQ(job.client.save(path, {.step = 2, .increments = 5}).parent, "");
  EXPECT_EQ(restored_digest(path), digest_after(1));
}

TEST_F(Checkpoints, HalfLoadedTablesAreNotServed) {
  SmallModel(client).step(0);
  client.save(path);
  Deployed job(folder, 1);
  Client other = job.cluster.connect();
  const Table table = other.table("plain", {1});
  const Progress look = [&] { table.read(key_range(0, 1)); };
  EXPECT_THAT([&] { job.client.restore(path, {.progress = look}); },
              fails_with<Unavailable>("is being restored"));
  EXPECT_EQ(table.size(), 0U);
}

TEST_F(Checkpoints, ASaveWhoseTicketIsDroppedIsWholeOnceTheClientCloses) {
  SmallModel model(client);
  model.step(0);
  client.save_async(path);
  model.step(1);
  client.close();
  EXPECT_EQ(restored_digest(path), digest_after(1));
}

}  // namespace
}  // namespace hotrow::test
