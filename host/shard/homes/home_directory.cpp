#include "host/shard/homes/home_directory.h"

#include <algorithm>
#include <functional>

#include "host/base/require.h"
#include "host/rows/table_spec.h"

namespace hotrow {
namespace {

constexpr std::size_t kMaxNames = 64 * kMaxTables;

}  // namespace

const protocol::Homes& HomeDirectory::choose(const protocol::ChooseHomes& request) {
  for (const std::uint64_t table : request.spread) {
    if (homes_.contains(table)) homes_[table] = kNoHome;
  }
  std::multimap<std::uint64_t, std::uint64_t, std::greater<>> largest_first;
  for (const auto& [table, bytes] : request.wishes) {
    if (!homes_.contains(table)) largest_first.emplace(bytes, table);
  }
  require(homes_.size() + largest_first.size() <= kMaxNames,
          "the tables on these servers can have {} names in all, with those that were dropped",
          kMaxNames);
  for (const auto& [bytes, table] : largest_first) {
    homes_[table] = kNoHome;
    if (bytes == 0) continue;
    loads_.resize(shard_count_);
    const auto least = std::ranges::min_element(loads_);
    *least = {least->tables + 1, least->bytes + bytes};
    homes_[table] = static_cast<std::uint32_t>(least - loads_.begin());
  }
  return homes_;
}

void HomeDirectory::note_restored(std::uint64_t table, std::uint32_t home, bool has_rows) {
  if (has_rows || homes_.contains(table)) homes_[table] = home;
}

}  // namespace hotrow
