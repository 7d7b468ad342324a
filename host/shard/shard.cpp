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

std::vector<protocol::TableKeys> tables_of(std::span<const ReceivedPull> pulls) {
  std::vector<protocol::TableKeys> tables;
  for (const ReceivedPull& pull : pulls)
    tables.insert(tables.end(), pull.head->tables.begin(), pull.head->tables.end());
  return tables;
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
    return pull({head, payload, reply_memory});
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

bool Shard::has_scratch_for(std::span<const protocol::TableKeys> tables) {
  return tables_.store().budget().limit() == 0 ||
         tables_.enforcer().has_scratch_for(counts_only(tables));
}

// A GPU keeps the memory that messages have taken, so a call that is too large is refused first.
void Shard::require_scratch(std::span<const protocol::TableKeys> tables) {
  if (tables_.store().budget().limit() != 0)
    tables_.enforcer().require_scratch(counts_only(tables));
}

Message Shard::pull(const ReceivedPull& request) {
  const protocol::Pull& head = *request.head;
  head.asked().check(request.keys);
  const bool is_too_large = !head.insert && !has_scratch_for(head.tables);
  return {protocol::encode(version()),
          is_too_large ? read_in_slices(head, request.keys) : look_up({&request, 1}).front()};
}

std::optional<std::vector<Message>> Shard::pull_together(std::span<const ReceivedPull> pulls) {
  checkpoints_.require_not_half_loaded();
  for (const ReceivedPull& pull : pulls) pull.head->asked().check(pull.keys);
  if (!has_scratch_for(tables_of(pulls))) return std::nullopt;
  std::vector<Message> replies;
  replies.reserve(pulls.size());
  for (Buffer& rows : look_up(pulls))
    replies.push_back({protocol::encode(version()), std::move(rows)});
  return replies;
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
      const ReceivedPull sliced{&slice, slice_keys, stager_.memory(false)};
      const Buffer rows = look_up({&sliced, 1}).front();
      std::copy_n(rows.data(), count * row_bytes, table_rows + first * row_bytes);
    }
    next_key += table.count;
    table_rows += PayloadLayout::padded_values(table.count, table.dim) * value_bytes;
  }
  return reply;
}

std::vector<Buffer> Shard::look_up(std::span<const ReceivedPull> pulls) {
  const std::vector<protocol::TableKeys> tables = tables_of(pulls);
  std::vector<Batch::Entry> entries;
  entries.reserve(tables.size());
  for (const protocol::TableKeys& table : tables) entries.push_back({find(table), table.dim, {}});
  require_scratch(tables);
  return stager_.releasing_on_error([&] {
    std::vector<Buffer> replies;
    PayloadRows rows(stager_);
    auto entry = entries.begin();
    for (const auto& [head, keys, reply_memory] : pulls) {
      const PayloadLayout asked = head->asked();
      const PayloadLayout answered = head->answered();
      const Buffer placed = stager_.to_device(keys);
      const Buffer floats = rows.to_send(
          replies.emplace_back(stager_.acquire(answered.bytes(), reply_memory)), answered);
      for (std::size_t i = 0; i < head->tables.size(); ++i, ++entry) {
        entry->feature = packed_feature(asked.keys(placed, i), head->tables[i].count,
                                        answered.rows(floats, i), entry->dim);
      }
    }
    tables_.enforcer().lookup(Batch(std::move(entries)),
                              pulls.front().head->insert ? OnMiss::kInsert : OnMiss::kZeros);
    rows.copy();
    stager_.synchronize();
    return replies;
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
                   PayloadRows& rows) {
  std::vector<Batch::Entry> entries;
  for (const auto& [head, payload] : writes) {
    const PayloadLayout layout = head.layout();
    const Buffer placed = stager_.to_device(payload.slice(0, layout.bytes()));
    const Buffer floats = rows.received(placed, layout);
    for (std::size_t i = 0; i < head.tables.size(); ++i) {
      const protocol::TableKeys& table = head.tables[i];
      const Feature feature =
          packed_feature(layout.keys(placed, i), table.count, layout.rows(floats, i), table.dim);
      const std::uint32_t number = find(table);
      entries.push_back(
          {number, table.dim, feature, terms.rate(table.lr, tables_.spec(number).optimizer)});
    }
  }
  rows.copy();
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
  // The stager holds the payloads of one update at most.
  if (stager_.keeps_buffers()) stager_.synchronize();
  stager_.releasing_on_error([&] {
    PayloadRows rows(stager_);
    queue_write(kind, place(writes, terms, rows), written, terms);
  });
  // Whatever comes next is queued behind the update, so its push can be answered already.
  const auto has_parts = [](const ReceivedWrite& write) { return !write.head.parts.empty(); };
  if (kind != WriteKind::kPush || std::ranges::any_of(writes, has_parts)) stager_.synchronize();
}

void Shard::apply(WriteKind kind, const Batch& tables,
                  std::span<const VariableStore::Written> variables, const UpdateTerms& terms) {
  stager_.releasing_on_error([&] { queue_write(kind, tables, variables, terms); });
  stager_.synchronize();
}

// The tables come second since they can still refuse, and then they have changed nothing.
void Shard::queue_write(WriteKind kind, const Batch& tables,
                        std::span<const VariableStore::Written> variables,
                        const UpdateTerms& terms) {
  const VariableStore::Prepared prepared = variables_.prepare(kind, variables, terms);
  tables_.write(tables, kind, terms.sparse_scale);
  variables_.commit(prepared);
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
