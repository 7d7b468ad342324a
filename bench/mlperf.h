// This header draws keys for the tables and bags of MLPerf's DLRM-DCNv2.

#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "host/bench/workload.h"
#include "host/rows/hash.h"

namespace hotrow::bench {

inline constexpr std::array<std::uint32_t, 26> kMlperfIds = {
    40'000'000, 39'060,     17'295,     7424,       20'265,  3,      7122, 1543, 63,
    40'000'000, 3'067'956,  405'282,    10,         2209,    11'938, 155,  4,    976,
    14,         40'000'000, 40'000'000, 40'000'000, 590'152, 12'973, 108,  36};
inline constexpr std::array<std::uint32_t, 26> kMlperfBags = {
    3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

// In MLPerf's own bags, a Zipf id stands for a fixed list of uniform ones.
enum class Ids : std::uint8_t { kOneHot, kZipfBags, kFixedLists };

// Returns one table's keys for that many samples, bag after bag.
inline std::vector<Key> draw_keys(Ids ids, std::uint32_t table, std::uint32_t samples) {
  const std::uint32_t length = ids == Ids::kOneHot ? 1 : kMlperfBags[table];
  const std::uint32_t drawn = ids == Ids::kZipfBags ? samples * length : samples;
  const Batches zipf({.tables = 1, .rows = kMlperfIds[table], .batch = drawn, .batches = 1}, table);
  std::vector<Key> keys;
  for (const std::uint32_t row : zipf.rows()) {
    keys.push_back(row);
    for (std::uint32_t more = 1; ids == Ids::kFixedLists && more < length; ++more)
      keys.push_back(static_cast<Key>(hash_key(row, more * kGoldenRatio) % kMlperfIds[table]));
  }
  return keys;
}

}  // namespace hotrow::bench
