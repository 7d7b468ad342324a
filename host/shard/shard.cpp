#include "host/shard/shard.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/shard/checkpoints/checkpoint_files.h"
#include "host/shard/tables/table_scans.h"

namespace hotrow {

using protocol::WriteKind;

namespace {

// These requests neither show values nor build on them, so they may follow an unfinished restore.
bool uses_no_values(const protocol::Request& request) {
  const auto* change = std::get_if<protocol::ChangeTable>(&request);
  const auto* alter = std::get_if<protocol::AlterTable>(&request);
  return (change != nullptr && change->clears()) || (alter != nullptr && alter->drops()) ||
         protocol::is_any_of<protocol::Declare, protocol::Stats, protocol::Occupancy,
                             protocol::Reserve, protocol::PlaceVariable, protocol::CreatePart,
                             protocol::ConfirmVariable, protocol::WithdrawVariable,
                             protocol::ListAbandoned, protocol::DropVariables, protocol::ListTables,
                             protocol::OpenTable>(request);
}

}  // namespace

Message Shard::answer(const protocol::Request& request, const Buffer& payload,
                      const PayloadMemory& reply_memory, const Sender& sender) {
  if (const auto* head = std::get_if<protocol::CheckpointRequest>(&request)) {
    return {checkpoints_.answer(*head, payload, sender)};
  }
  if (const auto* head = std::get_if<protocol::ReadCheckpoint>(&request))
    return read_checkpoint_file(site_.storage, *head);
  if (auto reply = answer_about_homes(request, payload, sender)) return *std::move(reply);
  if (uses_no_values(request)) {
    checkpoints_.require_no_restore();
  } else {
    checkpoints_.require_not_half_loaded();
  }
  if (const auto* head = std::get_if<protocol::Pull>(&request))
    return pull({head, payload, reply_memory});
  if (auto reply = look_at_tables(request, sender)) return *std::move(reply);
  if (const auto* head = std::get_if<protocol::ChangeTable>(&request)) {
    change(*head);
    return {};
  }
  if (const auto* head = std::get_if<protocol::AlterTable>(&request))
    return {protocol::encode(alter(*head, sender))};
  if (const auto* head = std::get_if<protocol::Reserve>(&request)) {
    whole_tables_.reserve(*head);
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

std::optional<Message> Shard::look_at_tables(const protocol::Request& request,
                                             const Sender& sender) {
  const auto reply = [](const auto& head) { return Message{protocol::encode(head)}; };
  if (const auto* head = std::get_if<protocol::Scan>(&request)) return scan_rows(tables_, *head);
  if (const auto* head = std::get_if<protocol::ScanState>(&request))
    return reply(scan_state(tables_, *head));
  if (const auto* head = std::get_if<protocol::TopK>(&request))
    return reply(search(tables_, *head, stager_.device(), site_.begin_turn()));
  if (const auto* head = std::get_if<protocol::Stats>(&request))
    return reply(tables_.store().stats(tables_.find(head->table)));
  if (const auto* head = std::get_if<protocol::Occupancy>(&request))
    return reply(tables_.occupancy(tables_.find(head->table)));
  if (const auto* head = std::get_if<protocol::OpenTable>(&request)) {
    return reply(protocol::OpenedTable{tables_.spec(tables_.open(head->name)), sender.sharding,
                                       sender.allows_homes});
  }
  if (std::holds_alternative<protocol::ListTables>(request)) return reply(tables_.names());
  return std::nullopt;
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
  for (const auto& [spec, has_optimizer, stats, had_home] : tables_.list()) {
    status.tables.push_back(
        {spec.name, spec.dim, stats, tables_.enforcer().occupancy(tables_.find(spec.id()))});
  }
  std::ranges::sort(status.tables, {}, &protocol::TableStatus::name);
  for (const auto& [id, part] : variables_.parts())
    status.variable_skipped_rows += part.skipped_rows();
  return status;
}

Message Shard::pull(const ReceivedPull& request) {
  using Use = WholeTables::Use;
  if (!whole_tables_.are_present(request.head->tables,
                                 request.head->insert ? Use::kPull : Use::kRead))
    return {protocol::encode(protocol::PullReply{version(), true})};
  return {protocol::encode(protocol::PullReply{version()}), requests_.pull(request)};
}

std::optional<std::vector<Message>> Shard::pull_together(std::span<const ReceivedPull> pulls) {
  checkpoints_.require_not_half_loaded();
  for (const ReceivedPull& pull : pulls) {
    if (!whole_tables_.are_present(pull.head->tables, WholeTables::Use::kPull)) return std::nullopt;
  }
  std::optional<std::vector<Buffer>> rows = requests_.pull_together(pulls);
  if (!rows) return std::nullopt;
  std::vector<Message> replies;
  replies.reserve(pulls.size());
  for (Buffer& each : *rows)
    replies.push_back({protocol::encode(protocol::PullReply{version()}), std::move(each)});
  return replies;
}

std::optional<Message> Shard::answer_about_homes(const protocol::Request& request,
                                                 const Buffer& payload, const Sender& sender) {
  if (const auto* head = std::get_if<protocol::ChooseHomes>(&request))
    return Message{protocol::encode(directory_.choose(*head))};
  if (const auto* head = std::get_if<protocol::AskHome>(&request))
    return Message{protocol::encode(whole_tables_.ask(*head, sender))};
  if (const auto* head = std::get_if<protocol::AskRoom>(&request))
    return Message{protocol::encode(whole_tables_.has_room(*head))};
  if (const auto* head = std::get_if<protocol::MoveRows>(&request)) {
    checkpoints_.require_not_half_loaded();
    return whole_tables_.move_rows(*head, sender, checkpoints_.is_busy());
  }
  if (const auto* head = std::get_if<protocol::LoadRows>(&request)) {
    checkpoints_.require_not_half_loaded();
    return Message{protocol::encode(whole_tables_.load_rows(*head, payload))};
  }
  return std::nullopt;
}

void Shard::check(const ReceivedWrite& write) const {
  checkpoints_.require_not_half_loaded();
  const protocol::Write& head = write.head;
  require(head.kind <= (head.tables.empty() ? WriteKind::kSubtract : WriteKind::kErase),
          "a write is of an unknown kind");
  requests_.check(head);
  if (!whole_tables_.are_present(head.tables, WholeTables::Use::kWrite))
    throw Unavailable("a table has left it while this worker was stalled beyond its timeout");
  variables_.check(head.kind, head.parts);
  require_payload_size(write.payload, head.bytes());
}

void Shard::apply(std::span<const ReceivedWrite> writes, const UpdateTerms& terms) {
  tables_.note_change();  // A write that fails here counts, since another shard may take it.
  std::vector<VariableStore::Written> written;
  std::vector<protocol::TableKeys> tables;
  for (const auto& [head, payload] : writes) {
    std::ranges::copy(key_counts(head), std::back_inserter(tables));
    written.push_back({&head.parts, payload.after(head.parts_offset())});
  }
  const WriteKind kind = writes.front().head.kind;
  if (kind == WriteKind::kPush) whole_tables_.note_end_of_step();
  if (kind != WriteKind::kErase) requests_.require_scratch(tables);
  // The stager holds the payloads of one update at most.
  if (stager_.keeps_buffers()) stager_.synchronize();
  stager_.releasing_on_error([&] {
    PayloadRows rows(stager_);
    queue_write(kind, requests_.place(writes, terms, rows), written, terms);
  });
  if (kind == WriteKind::kPush) whole_tables_.leave_if_filling();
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

bool Shard::alter(const protocol::AlterTable& request, const Sender& sender) {
  using Stage = protocol::AlterTable::Stage;
  if (request.stage >= Stage::kCancel || !alterations_.is_needed(request)) {
    alterations_.cancel(request.name);
    return true;
  }
  if (request.stage != Stage::kCommit) {
    if (checkpoints_.is_busy()) throw Unavailable("another client is saving or restoring");
    return request.stage == Stage::kCheck ||
           alterations_.prepare(request, sender.connection, site_.begin_turn());
  }
  const TableSpec before = tables_.spec(tables_.open(request.name));
  alterations_.commit(request);
  tables_.note_change();
  if (request.drops()) {
    whole_tables_.note_dropped(before.id());
    checkpoints_.note_cleared(before);
  } else if (const auto* rename = std::get_if<protocol::Rename>(&request.change)) {
    whole_tables_.note_renamed(before.id(), table_id(rename->name));
    directory_.note_renamed(before.id(), table_id(rename->name));
  }
  return true;
}

}  // namespace hotrow
