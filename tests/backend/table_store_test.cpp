// What a client cannot arrange: collisions in the index, and tables at their memory limit.

#include <algorithm>
#include <map>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

constexpr std::uint64_t kSalt = 42;

class TableStoreTest : public BackEndTest {
 protected:
  void open(int dim, std::size_t memory_limit = 0) {
    dim_ = static_cast<std::uint32_t>(dim);
    device_ = open_device(GetParam(), 1);
    store_ = device_->make_store({memory_limit, kSalt});
    store_->add_table(make_table_spec("t", {dim, SGD{}, Constant{1}}));
  }

  TableStore& store() { return *store_; }
  std::uint64_t size() { return store_->stats(0).rows; }
  std::vector<Key> keys_in(HashRange range) {
    const Records records = store_->scan(0, range, BufferPool(device_->staging_memory()));
    return {records.key_list().begin(), records.key_list().end()};
  }

  // How many of the keys have a row, counting repeats.
  float lookup(const std::vector<Key>& keys, OnMiss on_miss) {
    const auto count = static_cast<std::uint32_t>(keys.size());
    const DeviceArray placed(*device_, keys);
    const DeviceArray<std::int64_t> one_bag(*device_, {0, count});
    const DeviceArray sum(*device_, std::vector<float>(dim_));
    const Feature feature{placed.data(), sum.data(), one_bag.data(), nullptr, count, 1, dim_};
    store_->lookup(Batch({{0, dim_, feature}}), on_miss);
    return sum.download()[0];
  }

  void erase(const std::vector<Key>& keys) {
    const DeviceArray placed(*device_, keys);
    const auto count = static_cast<std::uint32_t>(keys.size());
    store_->erase(Batch({{0, dim_, packed_feature(placed.data(), count, nullptr, dim_)}}));
    store_->synchronize();
  }

 private:
  std::uint32_t dim_ = 0;
  std::unique_ptr<Device> device_;
  std::unique_ptr<TableStore> store_;
};
HOTROW_ON_BOTH_BACK_ENDS(TableStoreTest);

TEST_P(TableStoreTest, FindsKeysThatCollideAndWrapAroundTheIndex) {
  std::vector<Key> in_last_bucket;
  for (Key key = 0; in_last_bucket.size() < 90; ++key) {
    if (scale_hash(hash_key(key, kSalt), 4096) == 4095) in_last_bucket.push_back(key);
  }
  const auto part = [&](std::ptrdiff_t from, std::ptrdiff_t to) {
    return std::vector(in_last_bucket.begin() + from, in_last_bucket.begin() + to);
  };
  open(1);
  lookup(part(0, 30), OnMiss::kInsert);
  lookup(part(0, 60), OnMiss::kInsert);
  erase(part(0, 40));
  EXPECT_EQ(lookup(in_last_bucket, OnMiss::kZeros), 20);
  // The holes come before the keys that remain, which must not be inserted a second time.
  EXPECT_EQ(lookup(in_last_bucket, OnMiss::kInsert), 90);
  EXPECT_THAT(keys_in({}), testing::UnorderedElementsAreArray(in_last_bucket));
}

TEST_P(TableStoreTest, AScanSeesEachRowOnceThoughTheTableGrowsMeanwhile) {
  open(1);
  lookup(key_range(0, 500), OnMiss::kInsert);
  std::map<Key, int> seen;
  for (std::uint64_t part = 0; part < 8; ++part) {
    const HashRange range{part << 61, ((part + 1) << 61) - 1};
    for (const Key key : keys_in(range)) ++seen[key];
    lookup(key_range(0, std::size_t{250} << part), OnMiss::kInsert);
  }
  for (const Key key : key_range(0, 500)) ASSERT_EQ(seen[key], 1) << key;
}

TEST_P(TableStoreTest, AFullTableStillServesItsRowsAndReusesErasedOnes) {
  constexpr std::size_t kLimit = 8 << 20;
  open(256, kLimit);
  EXPECT_THROW(while (size() < 100'000)
                   lookup(key_range(static_cast<Key>(size()), 500), OnMiss::kInsert),
               OutOfMemory);
  const std::size_t rows = size();
  EXPECT_GE(rows * 256 * sizeof(float), kLimit / 10 * 7);
  EXPECT_LE(rows * 256 * sizeof(float), kLimit);
  EXPECT_EQ(lookup(key_range(0, rows), OnMiss::kInsert), rows);

  erase(key_range(0, 1000));
  std::vector<Key> repeated;
  for (const Key i : key_range(0, 20'000)) repeated.push_back(-1 - i % 1000);
  EXPECT_EQ(lookup(repeated, OnMiss::kInsert), 20'000);
  EXPECT_EQ(size(), rows);
}

}  // namespace
}  // namespace hotrow::test
