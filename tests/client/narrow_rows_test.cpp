// Rows and gradients of 16 bits, and offsets that do not start at 0, against plain calls on the
// CPU.

#include "host/device/open_device.h"
#include "host/rows/precision.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using Bits = std::vector<std::uint16_t>;
using Floats = std::vector<float>;

constexpr std::size_t kBags = 24;
constexpr std::int64_t kFirstOffset = 1000;

Bits rounded_bits(const Floats& values, Precision precision) {
  Bits bits(values.size());
  with_narrow_format(precision, [&]<class Format>(Format) {
    std::ranges::transform(values, bits.begin(), Format::narrow);
  });
  return bits;
}

Floats widened_bits(const Bits& bits, Precision precision) {
  Floats values(bits.size());
  with_narrow_format(precision, [&]<class Format>(Format) {
    std::ranges::transform(bits, values.begin(), Format::widen);
  });
  return values;
}

// Long weighted bags, in which one key has over 64 repeats, and single keys in the columns beside.
struct NarrowStep {
  explicit NarrowStep(Random& random) {
    while (offsets.size() <= kBags) {
      for (auto left = offsets.size() == 3 ? 0 : 30 + random.below(40); left != 0; --left)
        keys.push_back(random.below(8) == 0 ? 7 : random.below(4000));
      offsets.push_back(std::ssize(keys));
    }
    for (const std::int64_t offset : offsets) shifted.push_back(offset + kFirstOffset);
    weights = random_floats(random, keys.size());
  }

  template <class Request>
  std::vector<Request> plain(const Table& table, std::span<float> rows) const {
    const std::size_t stride = rows.size() / kBags;
    return {{table, keys, rows, {offsets, Pooling::kSqrtN, weights}, stride},
            {table, std::span(keys).first(kBags), rows.subspan(table.dim()), {}, stride}};
  }

  template <class Request>
  std::vector<Request> narrow(const Table& table, std::span<std::uint16_t> rows,
                              Precision precision) const {
    const std::size_t stride = rows.size() / kBags;
    std::vector<Request> requests{
        {table, keys, {}, {shifted, Pooling::kSqrtN, weights, kFirstOffset}, stride},
        {table, std::span(keys).first(kBags), {}, {}, stride}};
    requests[0].narrow_rows = {rows, precision};
    requests[1].narrow_rows = {rows.subspan(table.dim()), precision};
    return requests;
  }

  std::vector<Key> keys;
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int64_t> shifted;
  Floats weights;
};

class NarrowRowsTest : public BackEndTest {
 protected:
  // Trains a table on the client, and its twin in floats. Returns the table.
  static Table compare(Client& client, const TableOptions& options, Precision precision,
                       bool is_on_device) {
    const std::string name = "t" + std::to_string(options.dim);
    const std::unique_ptr<Device> device = open_device(is_on_device ? GetParam() : "cpu");
    Client reference({.device = "cpu"});
    Table table = client.table(name, options);
    const Table twin = reference.table(name, options);
    Random random(options.dim);
    for (int number = 0; number < 2; ++number) {
      const NarrowStep step(random);
      Floats expected(kBags * 2 * options.dim);
      const DeviceArray rows(*device, Bits(expected.size()), number);
      client.pull(step.narrow<Lookup>(table, rows.span(), precision));
      reference.pull(step.plain<Lookup>(twin, expected));
      EXPECT_EQ(rows.download(), rounded_bits(expected, precision));

      const DeviceArray slopes(*device,
                               rounded_bits(random_floats(random, expected.size()), precision));
      Floats wide = widened_bits(slopes.download(), precision);
      client.push(step.narrow<Gradient>(table, slopes.span(), precision));
      reference.push(step.plain<Gradient>(twin, wide));
    }
    client.wait_for_step();
    EXPECT_EQ(table.digest(), twin.digest());
    return table;
  }
};
HOTROW_ON_BOTH_BACK_ENDS(NarrowRowsTest);

TEST_P(NarrowRowsTest, AreTheFloatsRoundedAndTrainAsThoseWidened) {
  for (const int servers : {0, 2}) {
    const Cluster cluster(servers, {.device = GetParam()});
    Client client = cluster.connect({.device = GetParam()});
    compare(client, {3, Adam{0.1}}, Precision::kFloat16, true);
    compare(client, {6, RowwiseAdagrad{0.1}}, Precision::kBFloat16, false);
    compare(client, {.dim = 16, .optimizer = Adagrad{0.1}, .policy = {Precision::kBFloat16}},
            Precision::kFloat16, true);
  }
}

TEST_P(NarrowRowsTest, ArePooledAtAHomeToo) {
  const Cluster cluster(3, {.device = GetParam()});
  Client client = cluster.connect({.device = GetParam()});
  const Table table = compare(client, {128, SGD{0.1}}, Precision::kBFloat16, true);
  EXPECT_EQ(std::ranges::count(table.shard_sizes(), 0), 2);
}

TEST_P(NarrowRowsTest, AreReadInSlicesWhereMemoryIsShort) {
  constexpr int kDim = 1024;
  Client client({.device = GetParam(), .memory = 12 << 20});
  const Table table = client.table("t", {.dim = kDim});
  table.pull(key_range(0, 100));
  Random random(1);
  const NarrowStep step(random);
  Floats expected(kBags * 2 * kDim);
  Bits rows(expected.size());
  client.read(step.plain<Lookup>(table, expected));
  client.read(step.narrow<Lookup>(table, rows, Precision::kBFloat16));
  EXPECT_EQ(rows, rounded_bits(expected, Precision::kBFloat16));
}

TEST_P(NarrowRowsTest, WhatDoesNotFitIsRefused) {
  Client client({.device = GetParam()});
  const Table table = client.table("t", {.dim = 2});
  Random random(1);
  NarrowStep step(random);
  Bits bits(kBags * 4);
  Floats floats(bits.size());
  std::vector<Gradient> mixed = step.narrow<Gradient>(table, bits, Precision::kFloat16);
  mixed[1] = step.plain<Gradient>(table, floats)[1];
  EXPECT_THAT([&] { client.push(mixed); }, fails_with<InvalidArgument>("one precision"));
  step.shifted = step.offsets;
  EXPECT_THAT([&] { client.pull(step.narrow<Lookup>(table, bits, Precision::kFloat16)); },
              fails_with<InvalidArgument>("offset 0, less 1000, is -1000"));
  EXPECT_EQ(table.size(), 0U);
}

}  // namespace
}  // namespace hotrow::test
