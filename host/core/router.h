#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "host/core/batch.h"
#include "host/core/hash.h"

namespace hotrow {

// The distinct keys of a batch, grouped into cells: cell `segment * shard count + shard` holds the
// keys of one table on one shard, in an order of the back end's choosing. Each call takes one
// pointer per cell, to packed keys or rows in that order. Rows must start on 16 bytes.
class Route {
 public:
  virtual ~Route() = default;

  // Keys per cell.
  virtual std::span<const std::uint32_t> counts() const = 0;

  // Call this once, before the other two.
  virtual void write_keys(std::span<Key* const> cells) = 0;
  // Copies or pools the cells' rows into the batch's features.
  virtual void expand(std::span<float* const> cells) = 0;
  // Combines the features' rows into one per distinct key.
  virtual void reduce(std::span<float* const> cells, Repeats repeats) = 0;
};

// A worker's side of an exchange with the shards. Not thread-safe, and must outlive its routes.
class Router {
 public:
  virtual ~Router() = default;

  // Waits for the device, since the counts size the messages. The batch's keys must stay valid
  // until write_keys has run, and its other arrays until expand or reduce has.
  virtual std::unique_ptr<Route> route(Batch batch, ShardMap shards) = 0;
};

}  // namespace hotrow
