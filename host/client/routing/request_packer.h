// A RequestPacker makes the heads and payloads of lookups and writes, in the memory of their links.

#pragma once

#include <functional>

#include "host/client/homes/pooled_lists.h"
#include "host/client/key_samples.h"
#include "host/client/shards.h"

namespace hotrow {

// It is not thread-safe, except that any thread may use its links.
class RequestPacker {
 public:
  struct PackedWrite {
    protocol::Write head;
    Buffer payload;
  };

  RequestPacker(Stager stager, ShardLinks links, Sharding sharding)
      : stager_(std::move(stager)),
        router_(stager_.device().make_router()),
        links_(std::move(links)),
        map_{static_cast<std::uint32_t>(links_.size()), sharding} {}

  Stager& stager() { return stager_; }
  const ShardLinks& links() const { return links_; }
  ShardLink& link(std::size_t shard) const { return *links_[shard]; }
  // Returns the number by which batches name the table with that TableSpec::id.
  std::uint32_t number_of(std::uint64_t id);
  // A read-only client learns the sharding as it opens a table.
  void set_sharding(Sharding sharding) { map_.sharding = sharding; }

  // Returns a write for each shard, once the device has finished them. `variables` is by shard too.
  std::vector<PackedWrite> pack(Batch batch, protocol::WriteKind kind, Precision precision,
                                std::vector<VariableWrite> variables);

  // The rest are the steps of that, which a lookup takes one at a time.

  KeySamples sample(const Batch& batch) { return {batch, lookups_++, ids_, stager_}; }
  std::vector<PooledLists> take_pooled(Batch& batch, bool may_pool) const;
  std::unique_ptr<Route> route(Batch batch);
  // Lists every table of the batch, in order.
  std::vector<protocol::TableKeys> tables_of(const std::vector<Segment>& segments,
                                             const Packed& packed, std::uint32_t shard) const;
  // Appends each shard's pooled lists to its payload, and for a write their rows and its variables,
  // which makes it bytes_of(shard) long. If there are any, it waits for the device.
  void append(std::vector<Buffer>& payloads, std::vector<PooledLists>& pooled,
              std::span<const VariableWrite> variables,
              const std::function<std::size_t(std::size_t shard)>& bytes_of);

 private:
  Packing with_links(Packing packing) const;

  Stager stager_;
  std::unique_ptr<Router> router_;
  ShardLinks links_;
  ShardMap map_;
  // Each table's TableSpec::id, by its number.
  std::vector<std::uint64_t> ids_;
  std::uint64_t lookups_ = 0;
};

}  // namespace hotrow
