#include "host/server/hot_keys.h"

#include <algorithm>

namespace hotrow {
namespace {

constexpr std::size_t kKeysKept = 2048;
constexpr std::size_t kSamplesKept = 128;
constexpr std::size_t kKeysShown = 5;

}  // namespace

void HotKeys::add(protocol::KeySample sample) {
  if (sample.keys.empty() || sample.keys.size() > sample.population) return;
  auto& [latest, keys] = samples_[sample.table];
  keys += latest.emplace_back(std::move(sample)).keys.size();
  for (; keys > kKeysKept || latest.size() > kSamplesKept; latest.pop_front())
    keys -= latest.front().keys.size();
}

std::vector<protocol::HotKey> HotKeys::of(std::uint64_t table) const {
  const auto found = samples_.find(table);
  if (found == samples_.end()) return {};
  struct Tally {
    std::uint32_t draws = 0;
    double lookups = 0;
  };
  std::unordered_map<Key, Tally> tallies;
  double lookups = 0;
  for (const auto& [id, population, keys] : found->second.latest) {
    lookups += population;
    for (const Key key : keys) {
      ++tallies[key].draws;
      tallies[key].lookups += population / static_cast<double>(keys.size());
    }
  }
  std::vector<protocol::HotKey> hot;
  for (const auto& [key, tally] : tallies) {
    if (tally.draws > 1) hot.push_back({key, tally.lookups / lookups});
  }
  std::ranges::sort(hot, {},
                    [](const protocol::HotKey& each) { return std::pair(-each.share, each.key); });
  hot.resize(std::min(hot.size(), kKeysShown));
  return hot;
}

}  // namespace hotrow
