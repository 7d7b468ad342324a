#include "tests/support/checked_client.h"

#include <algorithm>
#include <set>

#include "host/device/open_device.h"

namespace hotrow::test {
namespace {

// Fills the gaps between rows, where it must survive, and outputs, where it must not.
constexpr float kFiller = 12345;

std::vector<float> spread(const std::vector<float>& packed, std::size_t dim, std::size_t gap) {
  std::vector<float> strided(packed.size() / dim * (dim + gap), kFiller);
  for (std::size_t i = 0; i < packed.size(); ++i) strided[i + i / dim * gap] = packed[i];
  return strided;
}

}  // namespace

struct CheckedClient::Placed {
  DeviceArray<Key> keys;
  DeviceArray<std::int64_t> offsets;
  DeviceArray<float> weights;
  DeviceArray<float> rows;
  Pooling pooling;
  std::size_t stride;

  Bags bags() const { return {offsets.span(), pooling, weights.span()}; }
};

CheckedClient::CheckedClient(Client client, Precision payload, ShardMap shards)
    : client_(std::move(client)),
      payload_(payload),
      shards_(shards),
      device_(open_device(client_.device())),
      host_(open_device("cpu")) {}

std::size_t CheckedClient::declare(const TableOptions& options) {
  const std::string name = "table " + std::to_string(tables_.size());
  tables_.push_back(client_.table(name, options));
  references_.emplace_back(name, options, payload_, shards_);
  return tables_.size() - 1;
}

CheckedClient::Placed CheckedClient::place(const Use& use, const std::vector<float>& rows) {
  const auto& [on_host, gap, shift] = use.placement;
  Device& memory = on_host ? *host_ : *device_;
  const std::size_t dim = references_[use.table].dim();
  return {{memory, use.list.keys},    {memory, use.list.offsets},
          {memory, use.list.weights}, {memory, spread(rows, dim, gap), shift},
          use.list.pooling,           gap == 0 ? 0 : dim + gap};
}

void CheckedClient::lookup(const std::vector<Use>& uses, bool insert) {
  std::vector<Placed> placed;
  std::vector<Lookup> lookups;
  for (const Use& use : uses) {
    const std::size_t floats = use.list.row_count() * references_[use.table].dim();
    const Placed& at = placed.emplace_back(place(use, std::vector<float>(floats, kFiller)));
    lookups.push_back({tables_[use.table], at.keys.span(), at.rows.span(), at.bags(), at.stride});
  }
  if (insert) {
    client_.pull(lookups);
    std::map<std::size_t, std::vector<Key>> keys;
    for (const Use& use : uses)
      std::ranges::copy(use.list.keys, std::back_inserter(keys[use.table]));
    for (const auto& [table, pulled] : keys) references_[table].begin_pull(pulled);
  } else {
    client_.read(lookups);
  }
  for (std::size_t i = 0; i < uses.size(); ++i) {
    ReferenceTable& reference = references_[uses[i].table];
    const std::vector<float> expected = reference.lookup(uses[i].list);
    EXPECT_TRUE(same_bits(placed[i].rows.download(),
                          spread(expected, reference.dim(), uses[i].placement.gap)))
        << "in lookup " << i << ", of dim " << reference.dim();
  }
}

void CheckedClient::push(const std::vector<Use>& uses, std::optional<double> lr) {
  std::vector<Placed> placed;
  std::vector<Gradient> gradients;
  for (const Use& use : uses) {
    const Placed& at = placed.emplace_back(place(use, use.gradients));
    gradients.push_back(
        {tables_[use.table], at.keys.span(), at.rows.span(), at.bags(), at.stride, lr});
  }
  client_.push(gradients);
  std::set<std::size_t> named;
  for (const Use& use : uses) {
    references_[use.table].add_gradients(use.list, use.gradients);
    named.insert(use.table);
  }
  for (const std::size_t table : named) references_[table].step(lr);
}

void CheckedClient::assign(std::size_t table, const std::vector<Key>& keys,
                           const std::vector<float>& rows) {
  tables_[table].assign(DeviceArray(*device_, keys).span(), DeviceArray(*device_, rows).span());
  references_[table].assign(keys, rows);
}

void CheckedClient::erase(std::size_t table, const std::vector<Key>& keys) {
  tables_[table].erase(keys);
  references_[table].erase(keys);
}

void CheckedClient::compare_contents() {
  for (std::size_t number = 0; number < tables_.size(); ++number) {
    const ReferenceTable& reference = references_[number];
    const std::size_t dim = reference.dim();
    SCOPED_TRACE("table " + std::to_string(number) + ", of dim " + std::to_string(dim));
    const TableStats stats = tables_[number].stats();
    EXPECT_EQ(stats.rows, reference.stats().rows);
    EXPECT_EQ(stats.steps, reference.stats().steps);
    EXPECT_EQ(stats.skipped_rows, reference.stats().skipped_rows);
    const TableOccupancy counts = tables_[number].occupancy();
    EXPECT_EQ(counts.evicted, reference.counts().evicted);
    EXPECT_EQ(counts.expired, reference.counts().expired);
    EXPECT_EQ(counts.unadmitted, reference.counts().unadmitted);

    std::map<Key, std::vector<float>> unseen = reference.weights();
    tables_[number].scan([&](std::span<const Key> keys, std::span<const float> rows) {
      for (std::size_t i = 0; i < keys.size(); ++i) {
        const auto expected = unseen.extract(keys[i]);
        ASSERT_TRUE(expected) << "key " << keys[i] << " is repeated, or should not be there";
        ASSERT_TRUE(same_bits(rows.subspan(i * dim, dim), expected.mapped())) << "key " << keys[i];
      }
    });
    EXPECT_EQ(unseen.size(), 0U);
  }
}

}  // namespace hotrow::test
