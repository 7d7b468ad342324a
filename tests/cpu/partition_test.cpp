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
    partition.insert({&key, 1}, std::array{0U}, {&record, 1});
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

}  // namespace
}  // namespace hotrow::test
