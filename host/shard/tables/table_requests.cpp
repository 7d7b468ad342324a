#include "host/shard/tables/table_requests.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {
namespace {

void check_pull(const ReceivedPull& request) {
  const protocol::Pull& head = *request.head;
  require(head.pooled.empty() || head.precision == Precision::kFloat32,
          "a message is malformed: bags are pooled only in floats");
  require_payload_size(request.keys, head.bytes());
  if (head.reply_bytes() > kMaxPayloadBytes) throw payload_too_large();
}

std::vector<protocol::TableKeys> key_counts_of_all(std::span<const ReceivedPull> pulls) {
  std::vector<protocol::TableKeys> counts;
  for (const ReceivedPull& pull : pulls)
    std::ranges::copy(key_counts(*pull.head), std::back_inserter(counts));
  return counts;
}

}  // namespace

std::uint32_t TableRequests::find(const protocol::TableKeys& table) const {
  const std::uint32_t number = tables_.find(table.table);
  const TableSpec& spec = tables_.spec(number);
  require(table.dim == spec.dim, "table '{}' has dim {}, not {}", spec.name, spec.dim, table.dim);
  if (table.lr != kOwnRate) validate_rate(table.lr, spec.title());
  return number;
}

// Returns a batch that has the tables' counts of keys, but points to no keys.
Batch TableRequests::counts_only(std::span<const protocol::TableKeys> counts) const {
  std::vector<Batch::Entry> entries;
  for (const protocol::TableKeys& table : counts)
    entries.push_back(
        {find(table), table.dim, packed_feature(nullptr, table.count, nullptr, table.dim)});
  return Batch(std::move(entries));
}

bool TableRequests::has_scratch_for(std::span<const protocol::TableKeys> counts) const {
  return tables_.store().budget().limit() == 0 ||
         tables_.enforcer().has_scratch_for(counts_only(counts));
}

void TableRequests::require_scratch(std::span<const protocol::TableKeys> counts) {
  if (tables_.store().budget().limit() != 0)
    tables_.enforcer().require_scratch(counts_only(counts));
}

Buffer TableRequests::pull(const ReceivedPull& request) {
  check_pull(request);
  const protocol::Pull& head = *request.head;
  if (head.insert) {
    require_scratch(key_counts(head));
  } else if (!has_scratch_for(head.tables)) {
    return read_in_slices(head, request.keys);
  }
  return look_up({&request, 1}).front();
}

std::optional<std::vector<Buffer>> TableRequests::pull_together(
    std::span<const ReceivedPull> requests) {
  std::ranges::for_each(requests, check_pull);
  if (!has_scratch_for(key_counts_of_all(requests))) return std::nullopt;
  return look_up(requests);
}

// The reply is put together on the host, so that the device holds only one slice's messages.
Buffer TableRequests::read_in_slices(const protocol::Pull& request, const Buffer& keys) {
  const std::size_t bytes = request.reply_bytes();
  if (const std::size_t limit = tables_.store().memory_limit(); bytes > limit) {
    throw OutOfMemory(
        fmt::format("a reply of {} bytes would pass the memory limit of {}; read fewer keys at "
                    "once, or raise the memory",
                    bytes, limit));
  }
  const Buffer keys_on_host = stager_.to_host(keys);
  stager_.synchronize();
  Buffer reply = allocate_host(bytes);
  std::fill_n(reply.data(), bytes, std::byte{0});

  const std::size_t value_bytes = bytes_per_value(request.precision);
  const Key* next_key = keys_on_host.as<Key>();
  std::byte* table_rows = reply.data();
  for (const protocol::TableKeys& table : request.tables) {
    const std::size_t most = tables_.enforcer().keys_in_slice(find(table));
    const std::size_t row_bytes = table.dim * value_bytes;
    for (std::size_t first = 0; first < table.count; first += most) {
      const auto count = static_cast<std::uint32_t>(std::min(most, table.count - first));
      const protocol::Pull slice{false, {{table.table, table.dim, count}}, request.precision};
      const Buffer slice_keys = stager_.staging_pool().acquire(slice.asked().bytes());
      std::copy_n(next_key + first, count, slice_keys.as<Key>());
      const ReceivedPull sliced{&slice, slice_keys, stager_.memory(false)};
      const Buffer rows = look_up({&sliced, 1}).front();
      std::copy_n(rows.data(), count * row_bytes, table_rows + first * row_bytes);
    }
    next_key += table.count;
    table_rows += PayloadLayout::padded_values(table.count, table.dim) * value_bytes;
  }
  if (request.pooled.empty()) return reply;
  // Bags have few rows, and the enforcer cuts their keys into slices itself.
  const protocol::Pull bags{.insert = false, .tables = {}, .pooled = request.pooled};
  const ReceivedPull rest{&bags, keys.slice(request.asked().bytes(), bags.bytes()),
                          stager_.memory(false)};
  const Buffer rows = look_up({&rest, 1}).front();
  std::copy_n(rows.data(), rows.size(), table_rows);
  return reply;
}

// The sender could still change its payload, so offsets are copied before anything trusts them.
void TableRequests::add_pooled(std::span<const protocol::PooledKeys> lists, const Buffer& inputs,
                               const Buffer& rows, std::vector<Batch::Entry>& entries,
                               std::vector<Buffer>& copies) {
  if (lists.empty()) return;
  const Buffer& own = copies.emplace_back(stager_.acquire(inputs.size()));
  stager_.device().copy(own.data(), stager_.keep(inputs).data(), own.size());
  const protocol::PooledLayout layout(lists);
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const protocol::PooledKeys& list = lists[i];
    const protocol::PooledLayout::Place& place = layout.place(i);
    const Feature feature{
        .keys = own.as<Key>(place.keys),
        .rows = rows.as<float>(place.rows),
        .offsets = list.has_offsets ? own.as<std::int64_t>(place.offsets) : nullptr,
        .weights = list.has_weights ? own.as<float>(place.weights) : nullptr,
        .key_count = list.keys,
        .row_count = list.rows,
        .stride = list.dim,
        .first_offset = list.first_offset,
        .pooling = list.pooling};
    entries.push_back({find({list.table, list.dim}), list.dim, feature});
  }
}

std::vector<Buffer> TableRequests::look_up(std::span<const ReceivedPull> pulls) {
  for (const protocol::TableKeys& table : key_counts_of_all(pulls)) find(table);
  return stager_.releasing_on_error([&] {
    std::vector<Buffer> replies;
    std::vector<Buffer> copies;
    std::vector<Batch::Entry> entries;
    PayloadRows rows(stager_);
    for (const auto& [head, keys, reply_memory] : pulls) {
      const PayloadLayout asked = head->asked();
      const PayloadLayout answered = head->answered();
      const Buffer placed = stager_.to_device(keys.slice(0, asked.bytes()));
      const Buffer floats =
          rows.to_send(replies.emplace_back(stager_.acquire(head->reply_bytes(), reply_memory)),
                       head->precision);
      for (std::size_t i = 0; i < head->tables.size(); ++i) {
        const protocol::TableKeys& table = head->tables[i];
        entries.push_back({find(table), table.dim,
                           packed_feature(asked.keys(placed, i), table.count,
                                          answered.rows(floats, i), table.dim)});
      }
      add_pooled(head->pooled, keys.after(asked.bytes()), floats.after(answered.bytes()), entries,
                 copies);
    }
    tables_.enforcer().lookup(Batch(std::move(entries)),
                              pulls.front().head->insert ? OnMiss::kInsert : OnMiss::kZeros);
    rows.copy();
    stager_.synchronize();
    return replies;
  });
}

void TableRequests::check(const protocol::Write& head) const {
  const bool is_push = head.kind == protocol::WriteKind::kPush;
  require(head.pooled.empty() || (is_push && head.precision == Precision::kFloat32),
          "a message is malformed: only a push of floats has bags");
  for (const protocol::TableKeys& table : key_counts(head)) {
    const std::uint32_t number = find(table);
    if (is_push) tables_.require_optimizer(number);
  }
}

// Returns what the worker would have sent for its pooled lists, had it summed them by key itself.
// The result of a step is then the same to the bit.
ReceivedWrite TableRequests::sum_by_key(const ReceivedWrite& push) {
  const protocol::PooledLayout layout(push.head.pooled);
  const Buffer sections = push.payload.after(push.head.layout().bytes());
  const Buffer gradients =
      stager_.to_device(sections.slice(layout.input_bytes(), layout.row_bytes()));
  std::vector<Batch::Entry> entries;
  std::vector<Buffer> copies;
  add_pooled(push.head.pooled, sections.slice(0, layout.input_bytes()), gradients, entries, copies);
  const Batch batch(std::move(entries));
  const Packed packed = router_->pack(batch,
                                      {.shards = {},
                                       .contents = Contents::kKeysAndRows,
                                       .memory = {stager_.memory(stager_.device().is_gpu())}},
                                      stager_);
  ReceivedWrite summed{{.tables = {}}, packed.payloads.front()};
  for (const Segment& segment : batch.segments()) {
    summed.head.tables.push_back(
        {tables_.spec(segment.table).id(), segment.dim, packed.counts[summed.head.tables.size()]});
  }
  return summed;
}

Batch TableRequests::place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms,
                           PayloadRows& rows) {
  // Summing waits for the device, which would release the buffers that the loop below is given.
  std::vector<ReceivedWrite> sums(writes.size());
  for (std::size_t i = 0; i < writes.size(); ++i) {
    if (!writes[i].head.pooled.empty()) sums[i] = sum_by_key(writes[i]);
  }
  std::vector<Batch::Entry> entries;
  const auto add = [&](const ReceivedWrite& write) {
    const PayloadLayout layout = write.head.layout();
    const Buffer placed = rows.hold(stager_.to_device(write.payload.slice(0, layout.bytes())));
    const Buffer floats = rows.received(layout.all_rows(placed), layout.precision());
    for (std::size_t i = 0; i < write.head.tables.size(); ++i) {
      const protocol::TableKeys& table = write.head.tables[i];
      const Feature feature =
          packed_feature(layout.keys(placed, i), table.count, layout.rows(floats, i), table.dim);
      const std::uint32_t number = find(table);
      entries.push_back(
          {number, table.dim, feature, terms.rate(table.lr, tables_.spec(number).optimizer)});
    }
  };
  for (std::size_t i = 0; i < writes.size(); ++i) {
    add(writes[i]);
    add(sums[i]);
  }
  rows.copy();
  return Batch(std::move(entries));
}

}  // namespace hotrow
