// Where servers may read and write.
#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

TEST_F(Checkpoints, AServerStaysBelowItsDataFolder) {
  SmallModel(client).step(0);
  client.save(folder / "outside");
  const std::string data = folder / "data";
  const Cluster cluster(1, {.device = "cpu", .data_dir = data});
  Client remote = cluster.connect();
  fs::create_directory_symlink(folder / "outside", data + "/link");
  for (const std::string& escape :
       {folder / "outside", folder / "data2", std::string("../outside"), std::string("a/../../new"),
        std::string("link"), std::string("link/new"), std::string("/")}) {
    EXPECT_THAT([&] { remote.save(escape); },
                fails_with<InvalidArgument>("outside its data folder"))
        << escape;
    EXPECT_THAT([&] { remote.restore(escape); },
                fails_with<InvalidArgument>("outside its data folder"))
        << escape;
  }
  EXPECT_THAT([&] { remote.save(std::string("a\0b", 3)); }, fails_with<InvalidArgument>("NUL"));

  // Links in a checkpoint or series lead nowhere, and tables' names are not paths.
  SmallModel(remote).step(0);
  EXPECT_EQ(remote.save("a/b").path, data + "/a/b");
  const std::string part = part_of(data + "/a/b", "rows");
  fs::rename(part, folder / "part");
  fs::create_symlink(folder / "part", part);
  EXPECT_THAT([&] { remote.restore("a/b"); }, fails_with<InvalidArgument>(part, "symbolic link"));
  fs::create_directory(data + "/series");
  fs::create_directory_symlink(folder / "outside", data + "/series/step-000000001");
  EXPECT_THAT([&] { remote.save("series", {.step = 1}); },
              fails_with<InvalidArgument>("symbolic link"));
  EXPECT_THAT([&] { remote.resume("series"); }, fails_with<InvalidArgument>("symbolic link"));
  // An embedded client reads through a link, but removes only the link.
  EXPECT_TRUE(client.resume(data + "/series"));
  EXPECT_THAT([&] { client.save(data + "/series", {.step = 1}); },
              fails_with<InvalidArgument>("symbolic link"));
  client.save(data + "/series", {.step = 2, .keep = 1});
  EXPECT_THAT(names_in(data + "/series"), ElementsAre("step-000000002"));
  EXPECT_EQ(restored_digest(folder / "outside"), digest_after(1));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("data", "outside", "part"));

  EXPECT_THAT([&] { Cluster(1).connect().save(path); }, fails_with<InvalidArgument>("--data-dir"));
}

TEST_F(Checkpoints, ServersThatShareNoFolderSaySo) {
  const Server first({.shard_count = 2, .device = "cpu", .data_dir = folder / "one"});
  const Server second({.shard = 1, .shard_count = 2, .device = "cpu", .data_dir = folder / "two"});
  Client remote({.servers = {first.address(), second.address()}, .device = "cpu"});
  EXPECT_THAT([&] { remote.save("saved"); },
              fails_with<InvalidArgument>("server 1", "data folder"));
  EXPECT_THAT(names_in(folder / "one"), testing::IsEmpty());
}

}  // namespace
}  // namespace hotrow::test
