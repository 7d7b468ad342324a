#include "host/client/routing/request_packer.h"

#include <algorithm>

namespace hotrow {

std::uint32_t RequestPacker::number_of(std::uint64_t id) {
  const auto known = std::ranges::find(ids_, id);
  const auto number = static_cast<std::uint32_t>(known - ids_.begin());
  if (known == ids_.end()) ids_.push_back(id);
  return number;
}

Packing RequestPacker::with_links(Packing packing) const {
  for (const auto& link : links_) {
    link->check();  // No shard should change if another is known to be gone.
    packing.memory.push_back(link->payload_memory());
  }
  return packing;
}

std::vector<PooledLists> RequestPacker::take_pooled(Batch& batch, bool may_pool) const {
  return may_pool ? PooledLists::take_from(batch, ids_, map_.count)
                  : std::vector<PooledLists>(map_.count);
}

std::unique_ptr<Route> RequestPacker::route(Batch batch) {
  const Packing packing = with_links({.shards = map_});
  return stager_.releasing_on_error(
      [&] { return router_->route(std::move(batch), packing, stager_); });
}

std::vector<protocol::TableKeys> RequestPacker::tables_of(const std::vector<Segment>& segments,
                                                          const Packed& packed,
                                                          std::uint32_t shard) const {
  std::vector<protocol::TableKeys> tables;
  tables.reserve(segments.size());
  for (const Segment& segment : segments) {
    tables.push_back({ids_[segment.table], segment.dim,
                      packed.counts[tables.size() * map_.count + shard], segment.lr,
                      segment.home == shard});
  }
  return tables;
}

void RequestPacker::append(std::vector<Buffer>& payloads, std::vector<PooledLists>& pooled,
                           std::span<const VariableWrite> variables,
                           const std::function<std::size_t(std::size_t shard)>& bytes_of) {
  Device& device = stager_.device();
  const bool is_write = !variables.empty();
  bool has_queued = false;
  stager_.releasing_on_error([&] {
    for (std::size_t shard = 0; shard < payloads.size(); ++shard) {
      if (pooled[shard].heads().empty() && (!is_write || variables[shard].parts.empty())) continue;
      if (bytes_of(shard) > kMaxPayloadBytes) throw payload_too_large();
      const Buffer joined = stager_.acquire(bytes_of(shard), link(shard).payload_memory());
      const Buffer routed = stager_.keep(std::exchange(payloads[shard], joined));
      device.copy(joined.data(), routed.data(), routed.size());
      pooled[shard].write(joined.data() + routed.size(), is_write, stager_);
      const Buffer values = is_write ? stager_.keep(variables[shard].payload) : Buffer();
      device.copy(joined.data() + joined.size() - values.size(), values.data(), values.size());
      has_queued = true;
    }
  });
  if (has_queued) stager_.synchronize();
  std::ranges::for_each(pooled, &PooledLists::check_offsets);
}

std::vector<RequestPacker::PackedWrite> RequestPacker::pack(Batch batch, protocol::WriteKind kind,
                                                            Precision precision,
                                                            std::vector<VariableWrite> variables) {
  const bool is_push = kind == protocol::WriteKind::kPush;
  std::vector<PooledLists> pooled = take_pooled(batch, is_push && precision == Precision::kFloat32);
  const Packing packing = with_links(
      {map_, contents_of(kind), is_push ? Repeats::kSum : Repeats::kKeepLast, precision});
  Packed packed =
      stager_.releasing_on_error([&] { return router_->pack(batch, packing, stager_); });
  std::vector<PackedWrite> writes;
  writes.reserve(map_.count);
  for (std::uint32_t shard = 0; shard < map_.count; ++shard) {
    writes.push_back({{kind, 0, tables_of(batch.segments(), packed, shard), precision,
                       variables[shard].parts, 0, pooled[shard].heads()},
                      {}});
  }
  append(packed.payloads, pooled, variables,
         [&](std::size_t shard) { return writes[shard].head.bytes(); });
  for (std::uint32_t shard = 0; shard < map_.count; ++shard)
    writes[shard].payload = std::move(packed.payloads[shard]);
  return writes;
}

}  // namespace hotrow
