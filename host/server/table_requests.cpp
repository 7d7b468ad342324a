#include "host/server/table_requests.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/protocol/payload_layout.h"

namespace hotrow {

using protocol::Contents;
using protocol::PayloadLayout;
using protocol::WriteKind;

std::uint32_t TableRequests::find(const protocol::TableKeys& table) const {
  const std::uint32_t number = shard_.find(table.table);
  const TableSpec& spec = shard_.spec(number);
  if (table.dim != spec.dim) {
    throw InvalidArgument(
        fmt::format("table '{}' has dim {}, not {}", spec.name, spec.dim, table.dim));
  }
  if (table.lr != kOwnRate) validate_rate(table.lr, spec.name);
  return number;
}

Message TableRequests::pull(const protocol::Pull& request, const Buffer& keys,
                            bool reply_may_be_on_gpu) {
  const PayloadLayout asked(request.tables, Contents::kKeys);
  const PayloadLayout answered(request.tables, Contents::kRows);
  asked.check(keys);
  std::vector<Batch::Entry> entries;
  entries.reserve(request.tables.size());
  for (const protocol::TableKeys& table : request.tables) {
    entries.push_back({find(table), table.dim, {}});
  }
  return stager_.releasing_on_error([&]() -> Message {
    const Buffer placed = stager_.to_device(keys);
    Buffer rows = stager_.acquire(answered.bytes());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      entries[i].feature = packed_feature(asked.keys(placed, i), request.tables[i].count,
                                          answered.rows(rows, i), entries[i].dim);
    }
    shard_.store().lookup(Batch(entries), request.insert ? OnMiss::kInsert : OnMiss::kZeros);
    if (!reply_may_be_on_gpu) rows = stager_.to_host(rows);
    stager_.synchronize();
    return {{}, rows};
  });
}

void TableRequests::check(const ReceivedWrite& write) const {
  if (write.head.kind > WriteKind::kErase) throw InvalidArgument("a write is of an unknown kind");
  for (const protocol::TableKeys& table : write.head.tables) find(table);
  PayloadLayout(write.head.tables, contents_of(write.head.kind)).check(write.payload);
}

Batch TableRequests::place(std::span<const ReceivedWrite> writes) {
  std::vector<Batch::Entry> entries;
  for (const auto& [head, payload] : writes) {
    const PayloadLayout layout(head.tables, contents_of(head.kind));
    const Buffer placed = stager_.to_device(payload);
    for (std::size_t i = 0; i < head.tables.size(); ++i) {
      const protocol::TableKeys& table = head.tables[i];
      const Feature feature =
          packed_feature(layout.keys(placed, i), table.count, layout.rows(placed, i), table.dim);
      entries.push_back({find(table), table.dim, feature, table.lr});
    }
  }
  return Batch(std::move(entries));
}

void TableRequests::apply(std::span<const ReceivedWrite> writes, float scale) {
  stager_.releasing_on_error([&] { shard_.write(place(writes), writes.front().head.kind, scale); });
  stager_.synchronize();
}

Message TableRequests::stats(const protocol::Stats& request) {
  return {protocol::encode(shard_.store().stats(shard_.find(request.table)))};
}

Message TableRequests::scan(const protocol::Scan& request) {
  const std::uint32_t table = shard_.find(request.table);
  const ScanChunk chunk = shard_.scan(table, request.cursor, request.digest_only);
  const protocol::TableKeys shape{request.table, shard_.spec(table).dim,
                                  static_cast<std::uint32_t>(chunk.keys.size())};
  const PayloadLayout layout({&shape, 1}, Contents::kKeysAndRows);
  const Buffer payload = stager_.staging_pool().acquire(layout.bytes());
  std::ranges::copy(chunk.keys, layout.keys(payload, 0));
  std::ranges::copy(chunk.rows, layout.rows(payload, 0));
  return {protocol::encode(chunk.progress), payload};
}

}  // namespace hotrow
