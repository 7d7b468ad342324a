#include "host/shard/tables/table_scans.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/rows/best_rows.h"

namespace hotrow {
namespace {

// Returns how many rows one step of a search takes at most, so that it lasts about a millisecond.
std::size_t rows_in_step(std::size_t query_values, std::size_t queries, bool is_gpu) {
  const std::size_t multiplications = is_gpu ? std::size_t{1} << 30 : std::size_t{1} << 24;
  const std::size_t most =
      is_gpu ? (std::size_t{1} << 22) / ceil_div<std::size_t>(queries, 64) : 8192;
  return std::clamp<std::size_t>(multiplications / query_values, 16, most);
}

}  // namespace

Message scan_rows(TableCatalog& tables, const protocol::Scan& request) {
  const std::uint32_t table = tables.find(request.table);
  const HashRange range = tables.chunk_at(table, request.cursor);
  const Records records = tables.store().scan(table, range, tables.scan_pool());
  const std::span<const Key> keys = records.key_list();
  const RecordFormat format = record_format(tables.spec(table));

  protocol::ScanProgress progress{range.last + 1, static_cast<std::uint32_t>(keys.size())};
  if (request.digest_only) {
    for (std::size_t i = 0; i < keys.size(); ++i)
      progress.digest += records.hash_row(i, hash_key(keys[i], format.seed));
    return {protocol::encode(progress)};
  }
  const PayloadLayout layout(std::array{protocol::TableKeys{0, format.dim, progress.count}},
                             Contents::kKeysAndRows);
  const Buffer payload = tables.scan_pool().acquire(layout.bytes());
  std::ranges::copy(keys, layout.keys(payload, 0));
  std::copy_n(records.weights.as<float>(), keys.size() * format.dim,
              layout.all_rows(payload).as<float>());
  return {protocol::encode(progress), payload};
}

protocol::StateChunk scan_state(TableCatalog& tables, const protocol::ScanState& request) {
  const std::uint32_t table = tables.find(request.table);
  const HashRange range = tables.chunk_at(table, request.cursor);
  const Records records = tables.store().scan(table, range, tables.scan_pool());
  const std::span<const Key> keys = records.key_list();
  const std::span state(records.state.as<float>(), records.state.size() / sizeof(float));
  return {range.last + 1, {keys.begin(), keys.end()}, {state.begin(), state.end()}};
}

protocol::TopKProgress search(TableCatalog& tables, const protocol::TopK& request,
                              const Device& device, const Turn& turn) {
  const auto& [id, k, queries, floors, cursor] = request;
  const std::uint32_t table = tables.find(id);
  const TableSpec& spec = tables.spec(table);
  require(k != 0 && !floors.empty() && floors.size() <= protocol::kMaxQueries &&
              floors.size() * k <= protocol::kMaxTopKValues &&
              queries.size() <= protocol::kMaxTopKValues,
          "a request for the best rows is malformed");
  require(queries.size() == floors.size() * spec.dim, "{} has dim {}, not {}", spec.title(),
          spec.dim, queries.size() / floors.size());
  // A range of this width holds one row on average.
  const std::uint64_t rows = tables.store().stats(table).rows + 1;
  const auto width_of = [&](std::uint64_t count) {
    return ~std::uint64_t{0} / rows * std::min(count, rows);
  };
  const std::uint64_t widest =
      width_of(rows_in_step(queries.size(), floors.size(), device.is_gpu()));
  BestRows best(k, floors);
  std::uint64_t next = cursor;
  turn.work([&] {
    // A range that is no wider than all before it has about k candidates for each query.
    const std::uint64_t width = std::min({std::max(width_of(k + 64), next), widest, ~next});
    best.add(tables.store().rank(table, {next, next + width}, queries, best.floors()));
    next += width + 1;
    return next != 0;
  });
  return {next, best.sorted()};
}

}  // namespace hotrow
