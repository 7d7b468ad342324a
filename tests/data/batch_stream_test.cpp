#include "host/data/batch_stream.h"

#include <algorithm>

#include "host/data/shuffle.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using Keys = std::vector<Key>;

// Sample n has key n in field 0 and -n in field 1.
class CountingSource final : public data::SampleSource {
 public:
  CountingSource(Key count, bool fail_at_end) : count_(count), fail_at_end_(fail_at_end) {}

  bool next(data::Sample& sample) override {
    if (next_ == count_ && fail_at_end_) throw InvalidArgument("a bad line");
    if (next_ == count_) return false;
    sample.keys = {next_, -next_};
    ++next_;
    return true;
  }

 private:
  Key count_;
  bool fail_at_end_;
  Key next_ = 0;
};

std::unique_ptr<CountingSource> count_to(Key count, bool fail_at_end = false) {
  return std::make_unique<CountingSource>(count, fail_at_end);
}

Keys shuffled(std::uint32_t capacity, std::uint64_t seed) {
  Keys order;
  const auto source = data::shuffle(count_to(1000), capacity, seed);
  for (data::Sample sample; source->next(sample);) order.push_back(sample.keys[0]);
  return order;
}

TEST(Shuffle, SkippingLeavesWhatReadingWould) {
  for (const std::uint32_t capacity : {1, 2, 50, 999, 1000, 5000}) {
    const Keys order = shuffled(capacity, 1);
    for (const auto& [first, second] : {std::pair(0, 1), {51, 400}, {500, 499}, {990, 10}}) {
      const auto source = data::shuffle(count_to(1000), capacity, 1);
      source->skip(static_cast<std::uint64_t>(first));
      source->skip(static_cast<std::uint64_t>(second));
      Keys rest;
      for (data::Sample sample; source->next(sample);) rest.push_back(sample.keys[0]);
      ASSERT_EQ(rest, Keys(order.begin() + first + second, order.end())) << capacity;
    }
  }
}

TEST(Shuffle, PermutesBySeedWithinItsBuffer) {
  const Keys order = shuffled(50, 1);
  EXPECT_TRUE(std::ranges::is_permutation(order, key_range(0, 1000)));
  for (std::size_t i = 0; i < order.size(); ++i) ASSERT_LT(order[i], i + 50);
  EXPECT_EQ(shuffled(50, 1), order);
  EXPECT_NE(shuffled(50, 2), order);
  EXPECT_EQ(shuffled(1, 1), key_range(0, 1000));
}

TEST(BatchStream, WorkersShareOutEachGlobalBatch) {
  const auto parts_of = [](std::uint32_t rank) {
    std::vector<Keys> parts;
    data::BatchStream stream(count_to(6), {5, rank, 2});
    while (auto batch = stream.next()) {
      EXPECT_EQ(batch->global_size, parts.empty() ? 5U : 1U);
      batch->keys.resize(std::size_t{2} * batch->size());
      parts.push_back(batch->keys);
    }
    return parts;
  };
  EXPECT_THAT(parts_of(0), ElementsAre(Keys{0, 1, 0, -1}, Keys{}));
  EXPECT_THAT(parts_of(1), ElementsAre(Keys{2, 3, 4, -2, -3, -4}, Keys{5, -5}));
}

TEST(BatchStream, BagsFollowTheSingleIdsFieldByField) {
  struct Bagged final : data::SampleSource {
    bool next(data::Sample& sample) override {
      if (taken == 2) return false;
      sample = taken++ == 0 ? data::Sample{1, {}, {1}, {{30, 1, 3}, {20, 0, 2}, {31, 1, 4}}}
                            : data::Sample{0, {}, {2}, {{32, 1, 5}}};
      return true;
    }
    std::uint32_t bag_count() const override { return 2; }
    int taken = 0;
  };
  const data::SampleBatch batch =
      data::BatchStream(std::make_unique<Bagged>(), {2}).next().value_or(data::SampleBatch{});
  EXPECT_THAT(batch.keys, ElementsAre(1, 2, 20, 30, 31, 32));
  EXPECT_THAT(batch.weights, ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 1, 1, 0, 2, 3));
}

TEST(BatchStream, AnErrorComesAfterTheBatchesBeforeIt) {
  data::BatchStream stream(count_to(5, true), {2});
  EXPECT_TRUE(stream.next());
  EXPECT_TRUE(stream.next());
  EXPECT_THAT([&] { stream.next(); }, fails_with<InvalidArgument>("a bad line"));
}

TEST(BatchStream, CanBeAbandonedInTheMiddleOfAnEndlessSource) {
  data::BatchStream stream(count_to(std::numeric_limits<Key>::max()), {2});
  EXPECT_TRUE(stream.next());
}

}  // namespace
}  // namespace hotrow::test
