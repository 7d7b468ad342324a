// A FeatureList lets the PyTorch modules pull or push any number of features with one call. Their
// tensors come as addresses, so nothing is exported. hotrow/torch/_selection.py has checked their
// types and devices, and keeps them alive; this checks that each feature lies within them.

#include <sys/mman.h>

#include <algorithm>

#include "host/base/buffer.h"
#include "host/base/require.h"
#include "host/rows/precision.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

// One feature of a module. `number` is its table's among those of the client's modules.
struct ListedFeature {
  Table table;
  Pooling pooling;
  std::size_t number;
};
using FeatureList = std::vector<ListedFeature>;

// Says where a feature's keys and offsets are. Without bags, `first_bag` is negative.
struct Place {
  std::int64_t first_key;
  std::int64_t key_count;
  std::int64_t first_bag;
  std::int64_t row_count;
  std::int64_t first_offset;
};

// An address, and the number of elements there.
using Extent = std::pair<std::uintptr_t, std::size_t>;
// These are the keys, offsets, weights, and a Place for each feature.
using SelectionEntry = std::tuple<Extent, Extent, Extent, Extent>;
// The stride is 0 where each feature's rows follow the last's, and do not lie beside them.
using RowsEntry = std::tuple<Extent, std::size_t, int>;
// Bit n is set if the table with that number is meant.
using TableMask = std::vector<std::uint8_t>;

TableMask mask_of(const nb::bytes& bytes) {
  const auto* const first = static_cast<const std::uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

bool has(const TableMask& mask, const ListedFeature& feature) {
  return feature.number / 8 < mask.size() &&
         (mask[feature.number / 8] >> feature.number % 8 & 1) != 0;
}

template <class T>
std::span<T> part_of(Extent whole, std::int64_t first, std::int64_t count) {
  const auto size = static_cast<std::int64_t>(whole.second);
  require(first >= 0 && count >= 0 && first <= size && count <= size - first,
          "offsets must start at 0, never fall, and stay in the ids");
  return {reinterpret_cast<T*>(whole.first) + first,  // NOLINT(*-int-to-ptr)
          static_cast<std::size_t>(count)};
}

// Bags of one key each need no pooling, and rows are copied faster than they are summed. So this
// marks such features as having no bags, and returns whether any other has some.
template <class Offset>
bool drop_single_bags(Extent offsets, Extent listed_places) {
  bool has_bags = false;
  for (Place& place :
       part_of<Place>(listed_places, 0, static_cast<std::int64_t>(listed_places.second))) {
    const std::span own = part_of<const Offset>(offsets, place.first_bag, place.row_count + 1);
    const auto first = static_cast<std::uint64_t>(place.first_offset);
    std::uint64_t differences = place.key_count ^ place.row_count;
    for (std::size_t i = 0, end = differences == 0 ? own.size() : 0; i < end; ++i)
      differences |= static_cast<std::uint64_t>(own[i]) ^ (first + i);
    if (differences == 0) place.first_bag = -1;
    has_bags |= differences != 0;
  }
  return has_bags;
}

// Each feature's rows are spread over the whole output, which the C library may also map afresh for
// each call. In small pages, those misses and faults could take longer than the lookup.
void advise_huge_pages(Extent bytes) {
  const std::uintptr_t first = round_up(bytes.first, kHugePage);
  const std::uintptr_t end = (bytes.first + bytes.second) / kHugePage * kHugePage;
  if (first < end)
    madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);  // NOLINT(*-int-to-ptr)
}

std::vector<Lookup> lookups_of(const FeatureList& features, const SelectionEntry& selection,
                               const RowsEntry& rows, const TableMask& tables) {
  std::vector<Lookup> lookups;
  lookups.reserve(features.size());
  const auto& [keys, offsets, weights, listed_places] = selection;
  const auto& [values, stride, precision] = rows;
  const std::span places = part_of<const Place>(listed_places, 0, std::ssize(features));
  std::int64_t first_value = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const Table& table = features[i].table;
    const auto [first_key, key_count, first_bag, row_count, first_offset] = places[i];
    Lookup lookup{.table = table, .keys = {}, .rows = {}, .stride = stride};
    try {
      lookup.keys = part_of<const Key>(keys, first_key, key_count);
      if (first_bag >= 0) {
        lookup.bags = {part_of<const std::int64_t>(offsets, first_bag, row_count + 1),
                       features[i].pooling,
                       {},
                       first_offset};
        if (weights.second != 0)
          lookup.bags.weights = part_of<const float>(weights, first_key, key_count);
      }
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(fmt::format("table '{}': {}", table.name(), error.what()));
    }
    const std::int64_t apart = stride == 0 ? table.dim() : static_cast<std::int64_t>(stride);
    const std::int64_t count = row_count == 0 ? 0 : (row_count - 1) * apart + table.dim();
    const std::int64_t first = count == 0 ? 0 : first_value;
    lookup.narrow_rows.precision = static_cast<Precision>(precision);
    if (lookup.narrow_rows.precision == Precision::kFloat32) {
      lookup.rows = part_of<float>(values, first, count);
    } else {
      lookup.narrow_rows.values = part_of<std::uint16_t>(values, first, count);
    }
    first_value += stride == 0 ? count : table.dim();
    if (has(tables, features[i])) lookups.push_back(std::move(lookup));
  }
  return lookups;
}

// Returns a function that binds a call of the client which takes the lookups of some tables.
template <class Call>
auto with_lookups(Call call) {
  return [call](const Owned<Client>& client, const Owned<FeatureList>& features,
                const SelectionEntry& selection, const RowsEntry& rows, const nb::bytes& tables,
                StreamHandle stream) {
    return unlocked([&, mask = mask_of(tables)] {
      return call(*client, lookups_of(*features, selection, rows, mask), stream_of(stream));
    });
  };
}

// The number is the learning rate of the tables in the mask.
using GradientEntry =
    std::tuple<const Owned<FeatureList>*, SelectionEntry, RowsEntry, nb::bytes, double>;

Owned<PushTicket> start_features_push(const Owned<Client>& client,
                                      const std::vector<GradientEntry>& entries,
                                      StreamHandle stream) {
  std::vector<TableMask> masks;
  masks.reserve(entries.size());
  for (const GradientEntry& entry : entries) masks.push_back(mask_of(std::get<nb::bytes>(entry)));
  return Owned(unlocked([&] {
    std::vector<Gradient> gradients;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto& [features, selection, matrix, tables, lr] = entries[i];
      for (auto& [table, keys, rows, bags, stride, narrow] :
           lookups_of(**features, selection, matrix, masks[i])) {
        gradients.push_back(
            {std::move(table), keys, rows, bags, stride, lr, {narrow.values, narrow.precision}});
      }
    }
    return client->push_async(gradients, stream_of(stream));
  }));
}

// Each entry has the places of a call's features. Only their numbers of keys count.
bool prepare_replay(const Owned<Client>& client,
                    const std::vector<std::pair<const Owned<FeatureList>*, Extent>>& entries,
                    StreamHandle stream) {
  return unlocked([&] {
    std::vector<Lookup> lookups;
    for (const auto& [list, listed_places] : entries) {
      const FeatureList& features = **list;
      const std::span places = part_of<const Place>(listed_places, 0, std::ssize(features));
      for (std::size_t i = 0; i < features.size(); ++i) {
        // The client does not read the keys, so any address will do.
        const Extent keys{listed_places.first, places[i].key_count};
        lookups.push_back(
            {features[i].table, part_of<const Key>(keys, 0, places[i].key_count), {}});
      }
    }
    return client->prepare_replay(lookups, stream_of(stream));
  });
}

Owned<FeatureList> list_features(
    const std::vector<std::tuple<const Owned<Table>*, std::string, std::size_t>>& entries) {
  FeatureList features;
  for (const auto& [table, pooling, number] : entries)
    features.push_back({**table, named<Pooling>("pooling", pooling), number});
  return Owned(std::move(features));
}

}  // namespace

void bind_features(nb::module_& module, ClientClass& client) {
  using Lookups = const std::vector<Lookup>&;
  const nb::class_<Owned<FeatureList>> list(module, "FeatureList");
  module.def("list_features", &list_features)
      .def("drop_single_bags_32", &drop_single_bags<std::int32_t>)
      .def("drop_single_bags_64", &drop_single_bags<std::int64_t>)
      .def("advise_huge_pages", &advise_huge_pages);
  client
      .def("pull_features", with_lookups([](Client& self, Lookups lookups, Stream stream) {
             self.pull_async(lookups, stream).wait();
           }))
      .def("read_features", with_lookups([](Client& self, Lookups lookups, Stream stream) {
             self.read_async(lookups, stream).wait();
           }))
      .def("pull_features_ahead", with_lookups([](Client& self, Lookups lookups, Stream stream) {
             return Owned(self.pull_ahead(lookups, stream));
           }))
      .def("prepare_replay", &prepare_replay)
      .def("start_features_push", &start_features_push);
}

}  // namespace hotrow::python
