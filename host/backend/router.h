// A Router does a worker's side of an exchange with the shards. It groups a batch's distinct keys
// into cells: cell `segment * shard count + shard` holds the keys of one table on one shard, in an
// order of the back end's choosing.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/base/message.h"
#include "host/rows/hash.h"
#include "host/rows/payload_layout.h"

namespace hotrow {

class Stager;

// How a batch becomes one payload for each shard.
struct Packing {
  ShardMap shards;
  // kKeys, or kKeysAndRows to combine the features' rows into one for each distinct key.
  Contents contents = Contents::kKeys;
  Repeats repeats = Repeats::kSum;
  Precision precision = Precision::kFloat32;
  // The memory of each shard's link, in which its payload ends up.
  std::vector<PayloadMemory> memory{};

  // Returns the layout of a shard's payload, given the number of keys in each cell.
  PayloadLayout layout(const Batch& batch, std::span<const std::uint32_t> counts,
                       std::uint32_t shard) const {
    struct Extent {
      std::uint32_t count, dim;
    };
    std::vector<Extent> tables;
    for (const Segment& segment : batch.segments()) {
      tables.push_back({counts[tables.size() * shards.count + shard], segment.dim});
    }
    return {tables, contents, precision};
  }
};

struct Packed {
  std::vector<std::uint32_t> counts;  // the number of keys in each cell
  // Each shard's payload. The device has finished writing them, since links know nothing of
  // streams.
  std::vector<Buffer> payloads;
};

// Remembers which cell each of a batch's keys went to, so that the rows can be brought back.
class Route {
 public:
  virtual ~Route() = default;
  // Returns the payloads of keys, once. It waits for the device, unless the stager has done so
  // since the route was made.
  virtual Packed take_keys() = 0;
  // Copies or pools rows into the batch's features. It takes each cell's rows, packed in the order
  // of its keys and starting on 16 bytes.
  virtual void expand(std::span<float* const> cells) = 0;
};

// A router is not thread-safe. It and the stager must outlive its routes.
class Router {
 public:
  virtual ~Router() = default;
  // Queues the grouping of a lookup's keys. The batch's arrays must live until expand has run.
  virtual std::unique_ptr<Route> route(Batch batch, const Packing& packing, Stager& stager) = 0;
  // Packs a write, and waits for the device. If it has the keys of one of the last two lookups,
  // they are not grouped again, and reach each shard in the same order as then.
  virtual Packed pack(const Batch& batch, const Packing& packing, Stager& stager) = 0;
};

}  // namespace hotrow
