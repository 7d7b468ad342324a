// PayloadCells makes the payloads that a router fills, once it knows how many keys each cell has.

#pragma once

#include <vector>

#include "host/backend/payload_rows.h"
#include "host/backend/router.h"

namespace hotrow {

class PayloadCells {
 public:
  // Throws InvalidArgument, before it takes any memory, if a payload would be too large.
  PayloadCells(const Batch& batch, const Packing& packing, std::vector<std::uint32_t> counts,
               Stager& stager)
      : packed_{std::move(counts), {}},
        rows_(stager),
        keys_at_(packed_.counts.size()),
        rows_at_(keys_at_.size()) {
    const std::uint32_t shards = packing.shards.count;
    std::vector<PayloadLayout> layouts;
    layouts.reserve(shards);
    for (std::uint32_t shard = 0; shard < shards; ++shard)
      layouts.push_back(packing.layout(batch, packed_.counts, shard));
    for (std::uint32_t shard = 0; shard < shards; ++shard) {
      const PayloadLayout& layout = layouts[shard];
      const Buffer& payload =
          packed_.payloads.emplace_back(stager.acquire(layout.bytes(), packing.memory[shard]));
      const Buffer floats = rows_.to_send(layout.all_rows(payload), packing.precision);
      for (std::size_t table = 0; table < layout.tables(); ++table) {
        keys_at_[table * shards + shard] = layout.keys(payload, table);
        rows_at_[table * shards + shard] = layout.rows(floats, table);
      }
    }
  }

  // These say where the device should write each cell's keys, and its rows as floats.
  const std::vector<Key*>& keys() const { return keys_at_; }
  const std::vector<float*>& rows() const { return rows_at_; }

  // Call it once those writes are queued. The payloads are complete when the device has caught up.
  Packed finish() {
    rows_.copy();
    return std::move(packed_);
  }

 private:
  Packed packed_;
  PayloadRows rows_;
  std::vector<Key*> keys_at_;
  std::vector<float*> rows_at_;
};

}  // namespace hotrow
