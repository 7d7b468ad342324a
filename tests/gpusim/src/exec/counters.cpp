#include "exec/counters.h"

#include <algorithm>
#include <array>

#include "base/memory.h"

namespace gpusim {

void Counters::SectorSet::insert(u64 sector) {
  auto bit = pages_[sector / kPerPage][sector % kPerPage];
  size_ += static_cast<u64>(!bit);
  bit = true;
}

void Counters::touch(Access access, u64 sector) {
  ++traffic_[static_cast<int>(access)].sectors;
  if (const Allocation* const allocation = memory().find(sector * kSectorBytes))
    ++(access == Access::kLoad ? loaded_from_ : stored_to_)[allocation->location()];
  if (access != Access::kStore) read_.insert(sector);
  if (access != Access::kLoad) written_.insert(sector);
}

void Counters::record(Access access, const u64* addresses, Mask lanes, u32 bytes) {
  ++traffic_[static_cast<int>(access)].requests;
  traffic_[static_cast<int>(access)].bytes += u64{bytes} * std::popcount(lanes);
  std::array<u64, 32> seen;
  u64* end = seen.data();
  for (u32 lane : LanesOf(lanes)) {
    const u64 sector = addresses[lane] / kSectorBytes;  // aligned accesses never straddle two
    if (std::find(seen.data(), end, sector) == end) touch(access, *end++ = sector);
    if (access == Access::kAtomic) ++atomics_by_address_[addresses[lane]];
  }
}

void Counters::record_bulk(Access access, u64 address, u32 bytes) {
  ++traffic_[static_cast<int>(access)].requests;
  traffic_[static_cast<int>(access)].bytes += bytes;
  for (u64 sector = address / kSectorBytes; sector * kSectorBytes < address + bytes; ++sector)
    touch(access, sector);
}

void Counters::write_to(StatsLine& line, int device) const {
  const auto& [loads, stores, atomics] = traffic_;
  u64 total = 0;
  u64 hottest = 0;
  for (const auto& [address, count] : atomics_by_address_)
    total += count, hottest = std::max(hottest, count);
  line.count("warp_instructions", instructions)
      .ratio("mean_active_lanes", active_lanes, instructions);
  line.count("max_warp_instructions", longest_warp);
  line.count("load_requests", loads.requests)
      .count("load_sectors", loads.sectors)
      .count("load_bytes", loads.bytes);
  line.count("store_requests", stores.requests)
      .count("store_sectors", stores.sectors)
      .count("store_bytes", stores.bytes);
  line.count("atomic_requests", atomics.requests)
      .count("atomic_sectors", atomics.sectors)
      .count("atomic_bytes", atomics.bytes);
  line.count("distinct_sectors_read", read_.size())
      .count("distinct_sectors_written", written_.size());
  const auto bytes_where = [](const std::map<int, u64>& by_location, const auto& holds) {
    u64 bytes = 0;
    for (const auto& [location, sectors] : by_location)
      bytes += holds(location) ? sectors * kSectorBytes : 0;
    return bytes;
  };
  const auto is_host = [](int location) { return location < 0; };
  const auto is_peer = [&](int location) {
    return location >= 0 && location != config().machine_devices[device];
  };
  line.count("host_bytes_read", bytes_where(loaded_from_, is_host))
      .count("host_bytes_written", bytes_where(stored_to_, is_host))
      .count("peer_bytes", bytes_where(loaded_from_, is_peer) + bytes_where(stored_to_, is_peer));
  line.count("atomics", total)
      .count("max_atomics_one_address", hottest)
      .count("local_bytes", local_bytes);
}

}  // namespace gpusim
