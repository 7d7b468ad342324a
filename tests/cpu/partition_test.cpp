#include "host/cpu/table/partition.h"

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

// The GPU's index has the same layout and load.
TEST(Partition, ProbesStayShortWhileRowsComeAndGoAtItsFullest) {
  cpu::PagePool pool(0);
  const TableOptions options{.dim = 1, .policy = {.eviction = Eviction::kLeastRecent}};
  cpu::Partition partition(record_format(make_table_spec("t", options)), 1, pool);
  partition.grow(partition.allocate_for(4000, 0));
  const auto capacity = static_cast<Key>(partition.capacity());
  const std::size_t bytes = partition.bytes();
  for (Key key = 0; key < 100 * capacity; ++key) {
    partition.erase(key - capacity);
    float* record = nullptr;
    partition.insert({&key, 1}, std::array{0U}, {&record, 1}, {});
  }
  EXPECT_EQ(partition.rows_used(), capacity);
  EXPECT_EQ(partition.bytes(), bytes);

  const auto buckets_per_miss = [&](const IndexRef& index) {
    double buckets = 0;
    for (std::uint32_t home = 0; home < index.bucket_count; ++home) {
      index.probe(home, [&](std::uint32_t /*at*/) { return ++buckets == 0; });
    }
    return buckets / index.bucket_count;
  };
  // That of a fresh index at the usual load.
  EXPECT_LT(buckets_per_miss(partition.view().index), 1.48);
}

TEST(Partition, KeysComeAndGoWhileTheNextIndexIsBuiltAFewBucketsAtATime) {
  cpu::PagePool pool(0);
  cpu::Partition partition(record_format(make_table_spec("t", {1})), 1, pool);
  constexpr Key kEach = 200;
  Key end = 0;
  int indexes_begun_early = 0;
  for (; end < 300'000; end += kEach) {
    cpu::Partition::Growth growth = partition.allocate_for(kEach, 1);
    ASSERT_LT(growth.buckets.size(), 2U << 20) << "a large index was rebuilt at once";
    indexes_begun_early += growth.next_buckets.size() == 0 ? 0 : 1;
    partition.grow(std::move(growth));
    for (Key key = end; key < end + kEach; ++key) {
      float* record = nullptr;
      partition.insert({&key, 1}, std::array{0U}, {&record, 1}, {});
      if (key % 6 == 0) partition.erase(key / 2);
    }
  }
  EXPECT_GT(indexes_begun_early, 0);
  const IndexRef index = partition.view().index;
  for (Key key = 0; key < end; ++key)
    ASSERT_EQ(index.find(key, index.home(key)) == kNoRow, key % 3 == 0 && 2 * key < end) << key;
  std::vector<Key> keys;
  std::vector<float*> records;
  partition.list({}, keys, records);
  EXPECT_EQ(keys.size(), partition.size());
}

}  // namespace
}  // namespace hotrow::test
