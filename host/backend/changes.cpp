#include "host/backend/changes.h"

#include <algorithm>

namespace hotrow {
namespace {

constexpr std::uint32_t kBins = 256;

}  // namespace

void RemovedKeys::add(Key key) {
  bins_.resize(kBins);
  bins_[scale_hash(hash_key(key, salt_), kBins)].push_back(key);
}

void RemovedKeys::take(HashRange range, std::vector<Key>& taken) {
  if (bins_.empty()) return;
  for (auto at = scale_hash(range.first, kBins); at <= scale_hash(range.last, kBins); ++at) {
    std::vector<Key>& bin = bins_[at];
    const auto within =
        std::ranges::partition(bin, [&](Key key) { return !range.holds(hash_key(key, salt_)); });
    taken.insert(taken.end(), within.begin(), within.end());
    bin.erase(within.begin(), within.end());
    if (bin.empty()) bin.shrink_to_fit();
  }
}

}  // namespace hotrow
