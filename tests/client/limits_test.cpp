#include <fmt/format.h>
#include <xxhash.h>

#include "host/base/text.h"
#include "host/checkpoint/manifest.h"
#include "host/data/schema.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(Limits, ATablePastTheLimitIsRefusedAndTheRestStay) {
  Client client({.device = "cpu", .threads = 1});
  for (std::size_t table = 0; table < kMaxTables; ++table) client.table(std::to_string(table), {1});
  EXPECT_THAT([&] { client.table("more", {1}); },
              fails_with<InvalidArgument>("table 'more'", "limit of 16384 tables"));
  EXPECT_EQ(client.table("0", {1}).pull(key_range(0, 2)).size(), 2U);
}

TEST(Limits, TheLongestNameSuitsATableThatAdmits) {
  const TemporaryFolder folder;
  const std::string longest(1024, 'n');
  const TableOptions options{.dim = 1, .policy = {.admission = 2}};
  const Cluster cluster(1, {.device = "cpu", .data_dir = folder.path()});
  Client client = cluster.connect();
  client.table(longest, options).pull(key_range(0, 3));
  client.push({{client.table(longest, options), {}, {}}});
  client.save("run");
  EXPECT_THAT([&] { client.table(longest + "n", options); },
              fails_with<InvalidArgument>("1024 bytes, not 1025"));

  Client restored({.device = "cpu"});
  restored.restore(folder / "run");
  const Table table = restored.table(longest, options);
  table.pull(key_range(2, 2));
  EXPECT_EQ(table.size(), 1U);
}

TEST(Limits, DeeplyNestedJsonIsRefusedByEachReader) {
  const std::string deep =
      R"("a\"]": )" + std::string(200'000, '[') + std::string(200'000, ']') + R"(, "b": 1})";
  const auto too_deep = fails_with<Error>("nested more than 64 deep");
  EXPECT_THAT([&] { ClusterSpec::from_json("{" + deep); }, too_deep);
  EXPECT_THAT([&] { data::schema_from_json("{" + deep); }, too_deep);
  const std::string rest = "\n" + deep;
  const std::string manifest =
      fmt::format(R"({{"checksum": "{:016x}",{})", XXH3_64bits(rest.data(), rest.size()), rest);
  EXPECT_THAT([&] { checkpoint::from_json(manifest, "path"); }, too_deep);
  const std::uint64_t length = deep.size() + 1;
  const std::string tensors =
      std::string(reinterpret_cast<const char*>(&length), sizeof length) + "{" + deep;
  EXPECT_THAT([&] { checkpoint::parse_header(std::as_bytes(std::span(tensors))); }, too_deep);
}

TEST(Limits, TextIsMadeSafeToPrint) {
  EXPECT_EQ(printable("caf\u00e9 \x1b[2J\n\x7f\xc2\x9b\xff\xe2\x82"),
            "caf\u00e9 \\x1b[2J\\x0a\\x7f\\xc2\\x9b\\xff\\xe2\\x82");
}

}  // namespace
}  // namespace hotrow::test
