#include "host/checkpoint/exchange/row_sorter.h"

#include "host/base/random.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(RowSorter, KeepsTheFirstMentionOfEachKeyHoweverManyRunsThereAre) {
  using Rows = std::vector<std::pair<Key, std::vector<float>>>;
  const TemporaryFolder folder;
  const checkpoint::Storage storage = checkpoint::Storage::anywhere();
  const checkpoint::Folder scratch = storage.create(storage.resolve(folder / "scratch"));
  for (const std::size_t run_bytes : {1UL, 5000UL, 1UL << 20}) {
    checkpoint::RowSorter sorter(scratch, run_bytes);
    EXPECT_TRUE(scratch.list().empty());
    Random random(1);
    std::map<std::string, std::map<Key, std::vector<float>>> first;
    for (std::size_t piece = 0; piece < 60; ++piece) {
      const std::string table = piece % 2 == 0 ? "narrow" : "wide";
      const std::size_t floats = piece % 3 == 0 ? 0 : table.size() - 3;
      const Records records{allocate_host(20 * sizeof(Key)),
                            allocate_host(20 * floats * sizeof(float))};
      for (std::size_t i = 0; i < records.size(); ++i) {
        const Key key = records.keys.as<Key>()[i] = static_cast<Key>(random.bits() % 400) - 200;
        const std::span row(records.weights.as<float>() + i * floats, floats);
        std::ranges::generate(row, [&] { return random.uniform(-1, 1); });
        first[table].try_emplace(key, row.begin(), row.end());
      }
      sorter.add(table, records);
    }
    for (const std::string table : {"narrow", "wide", "absent"}) {
      Rows merged;
      sorter.merge(table, [&](Key key, std::span<const float> row) {
        merged.push_back({key, {row.begin(), row.end()}});
      });
      std::erase_if(first[table], [](const auto& entry) { return entry.second.empty(); });
      EXPECT_EQ(merged, Rows(first[table].begin(), first[table].end())) << table << run_bytes;
    }
  }
}

}  // namespace
}  // namespace hotrow::test
