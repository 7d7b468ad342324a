#include "host/shard/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/shard/checkpoints/checkpoint_files.h"

namespace hotrow {

using protocol::WriteKind;

namespace {

// These requests neither show values nor build on them, so they may follow an unfinished restore.
bool uses_no_values(const protocol::Request& request) {
  const auto* change = std::get_if<protocol::ChangeTable>(&request);
  return (change != nullptr && change->clears()) ||
         protocol::is_any_of<protocol::Declare, protocol::Stats, protocol::Occupancy,
                             protocol::Reserve, protocol::PlaceVariable, protocol::CreatePart,
                             protocol::ConfirmVariable, protocol::WithdrawVariable,
                             protocol::ListAbandoned, protocol::DropVariables>(request);
}

}  // namespace

Message Shard::answer(const protocol::Request& request, const Buffer& payload,
                      const PayloadMemory& reply_memory, const Sender& sender) {
  if (const auto* head = std::get_if<protocol::CheckpointRequest>(&request)) {
    return {checkpoints_.answer(*head, payload, sender)};
  }
  if (const auto* head = std::get_if<protocol::ReadCheckpoint>(&request))
    return read_checkpoint_file(site_.storage, *head);
  if (uses_no_values(request)) {
    checkpoints_.require_no_restore();
  } else {
    checkpoints_.require_not_half_loaded();
  }
  if (const auto* head = std::get_if<protocol::Pull>(&request))
    return pull(*head, payload, reply_memory);
  if (const auto* head = std::get_if<protocol::Scan>(&request))
    return tables_.scan(tables_.find(head->table), head->cursor, head->digest_only);
  if (const auto* head = std::get_if<protocol::ScanState>(&request))
    return {protocol::encode(tables_.scan_state(tables_.find(head->table), head->cursor))};
  if (const auto* head = std::get_if<protocol::ChangeTable>(&request)) {
    change(*head);
    return {};
  }
  if (const auto* head = std::get_if<protocol::Stats>(&request)) {
    return {protocol::encode(tables_.store().stats(tables_.find(head->table)))};
  }
  if (const auto* head = std::get_if<protocol::Occupancy>(&request))
    return {protocol::encode(tables_.occupancy(tables_.find(head->table)))};
  if (const auto* head = std::get_if<protocol::Reserve>(&request)) {
    tables_.enforcer().reserve(tables_.find(head->table), head->rows);
    return {};
  }
  if (auto reply = variables_.answer(request, payload, reply_memory, version(), sender))
    return *std::move(reply);
  const auto& [table, defers_optimizer] = std::get<protocol::Declare>(request);
  // Only shard 0 judges a declaration, and the others hear of those that it has taken.
  if (!defers_optimizer && (site_.index != 0 || !sender.has_declarer(table.title())))
    tables_.retune(table);
  tables_.declare(table, defers_optimizer);
  return {};
}

bool Shard::is_empty() {
  return version() == 0 && tables_.list().empty() && variables_.parts().empty() &&
         variables_.directory().whole().empty() && variables_.saved().sources().empty();
}

protocol::ShardStatus Shard::status() {
  TableStore& store = tables_.store();
  protocol::ShardStatus status{.shard = site_.index,
                               .shard_count = site_.count,
                               .device = stager_.device().name(),
                               .uptime_seconds = seconds_since(started_),
                               .version = version(),
                               .memory_bytes = store.budget().used(),
                               .memory_limit = store.budget().limit(),
                               .variable_parts = variables_.parts().size(),
                               .is_restoring = checkpoints_.is_restoring(),
                               .checkpoint = checkpoints_.last_checkpoint()};
  for (const auto& [spec, has_optimizer, stats] : tables_.list()) {
    status.tables.push_back(
        {spec.name, spec.dim, stats, tables_.enforcer().occupancy(tables_.find(spec.id()))});
  }
  std::ranges::sort(status.tables, {}, &protocol::TableStatus::name);
  for (const auto& [id, part] : variables_.parts())
    status.variable_skipped_rows += part.skipped_rows();
  return status;
}

std::uint32_t Shard::find(const protocol::TableKeys& table) const {
  const std::uint32_t number = tables_.find(table.table);
  const TableSpec& spec = tables_.spec(number);
  require(table.dim == spec.dim, "table '{}' has dim {}, not {}", spec.name, spec.dim, table.dim);
  if (table.lr != kOwnRate) validate_rate(table.lr, spec.title());
  return number;
}

// Returns a batch that has the tables' counts of keys, but points to no keys.
Batch Shard::counts_only(std::span<const protocol::TableKeys> tables) const {
  std::vector<Batch::Entry> entries;
  for (const protocol::TableKeys& table : tables)
    entries.push_back(
        {find(table), table.dim, packed_feature(nullptr, table.count, nullptr, table.dim)});
  return Batch(std::move(entries));
}

// A GPU keeps the memory that messages have taken, so a call that is too large is refused first.
void Shard::require_scratch(std::span<const protocol::TableKeys> tables) {
  if (tables_.store().budget().limit() != 0)
    tables_.enforcer().require_scratch(counts_only(tables));
}

Message Shard::pull(const protocol::Pull& request, const Buffer& keys,
                    const PayloadMemory& reply_memory) {
  request.asked().check(keys);
  const bool is_too_large = !request.insert && tables_.store().budget().limit() != 0 &&
                            !tables_.enforcer().has_scratch_for(counts_only(request.tables));
  Buffer rows = is_too_large ? read_in_slices(request, keys) : look_up(request, keys, reply_memory);
  return {protocol::encode(version()), std::move(rows)};
}

// The reply is put together on the host, so that the device holds only one slice's messages.
Buffer Shard::read_in_slices(const protocol::Pull& request, const Buffer& keys) {
  const std::size_t bytes = request.answered().bytes();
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
      const Buffer rows = look_up(slice, slice_keys, stager_.memory(false));
      std::copy_n(rows.data(), count * row_bytes, table_rows + first * row_bytes);
    }
    next_key += table.count;
    table_rows += PayloadLayout::padded_values(table.count, table.dim) * value_bytes;
  }
  return reply;
}

Buffer Shard::look_up(const protocol::Pull& request, const Buffer& keys,
                      const PayloadMemory& reply_memory) {
  const PayloadLayout asked = request.asked();
  const PayloadLayout answered = request.answered();
  std::vector<Batch::Entry> entries;
  entries.reserve(request.tables.size());
  for (const protocol::TableKeys& table : request.tables) {
    entries.push_back({find(table), table.dim, {}});
  }
  require_scratch(request.tables);
  return stager_.releasing_on_error([&] {
    const Buffer placed = stager_.to_device(keys);
    Buffer reply = stager_.room_for_payload(answered.bytes(), reply_memory);
    const Buffer rows = stager_.room_for_rows(reply, answered);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      entries[i].feature = packed_feature(asked.keys(placed, i), request.tables[i].count,
                                          answered.rows(rows, i), entries[i].dim);
    }
    tables_.enforcer().lookup(Batch(entries), request.insert ? OnMiss::kInsert : OnMiss::kZeros);
    stager_.pack_rows(rows, reply, answered);
    reply = stager_.to_link(reply, reply_memory);
    stager_.synchronize();
    return reply;
  });
}

void Shard::check(const ReceivedWrite& write) const {
  checkpoints_.require_not_half_loaded();
  const protocol::Write& head = write.head;
  require(head.kind <= (head.tables.empty() ? WriteKind::kSubtract : WriteKind::kErase),
          "a write is of an unknown kind");
  for (const protocol::TableKeys& table : head.tables) {
    const std::uint32_t number = find(table);
    if (head.kind == WriteKind::kPush) tables_.require_optimizer(number);
  }
  variables_.check(head.kind, head.parts);
  require(write.payload.size() == head.bytes(),
          "a message is malformed: it describes {} bytes but carries {}", head.bytes(),
          write.payload.size());
}

Batch Shard::place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms,
                   std::vector<Buffer>& rows) {
  std::vector<Batch::Entry> entries;
  for (const auto& [head, payload] : writes) {
    const PayloadLayout layout = head.layout();
    const Buffer placed = stager_.to_device(payload.slice(0, layout.bytes()));
    rows.push_back(stager_.unpack_rows(placed, layout));
    for (std::size_t i = 0; i < head.tables.size(); ++i) {
      const protocol::TableKeys& table = head.tables[i];
      const Feature feature = packed_feature(layout.keys(placed, i), table.count,
                                             layout.rows(rows.back(), i), table.dim);
      const std::uint32_t number = find(table);
      entries.push_back(
          {number, table.dim, feature, terms.rate(table.lr, tables_.spec(number).optimizer)});
    }
  }
  return Batch(std::move(entries));
}

void Shard::apply(std::span<const ReceivedWrite> writes, const UpdateTerms& terms) {
  tables_.note_change();  // A write that fails here counts, since another shard may take it.
  std::vector<VariableStore::Written> written;
  std::vector<protocol::TableKeys> tables;
  for (const auto& [head, payload] : writes) {
    tables.insert(tables.end(), head.tables.begin(), head.tables.end());
    written.push_back(
        {&head.parts, payload.slice(head.parts_offset(), payload.size() - head.parts_offset())});
  }
  const WriteKind kind = writes.front().head.kind;
  if (kind != WriteKind::kErase) require_scratch(tables);
  stager_.releasing_on_error([&] {
    std::vector<Buffer> rows;
    apply(kind, place(writes, terms, rows), written, terms);
  });
}

// The tables come second since they can still refuse, and then they have changed nothing.
void Shard::apply(WriteKind kind, const Batch& tables,
                  std::span<const VariableStore::Written> variables, const UpdateTerms& terms) {
  stager_.releasing_on_error([&] {
    const VariableStore::Prepared prepared = variables_.prepare(kind, variables, terms);
    tables_.write(tables, kind, terms.sparse_scale);
    variables_.commit(prepared);
  });
  stager_.synchronize();
}

void Shard::change(const protocol::ChangeTable& request) {
  const std::uint32_t table = tables_.find(request.table);
  if (!request.only_checks()) tables_.note_change();
  if (const auto* assign = std::get_if<protocol::AssignState>(&request.change)) {
    tables_.assign_state(table, *assign);
  } else if (const auto* set = std::get_if<protocol::SetSteps>(&request.change)) {
    tables_.set_steps(table, set->steps);
  } else if (!request.only_checks()) {
    tables_.clear(table);
    checkpoints_.note_cleared(tables_.spec(table));
  }
}

}  // namespace hotrow
