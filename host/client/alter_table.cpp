// These methods of Table take every shard through the stages of a protocol::AlterTable.

#include <algorithm>

#include "host/base/log.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

using protocol::AlterTable;

// A table keeps its home if it can, but does not change while its rows are moving.
void settle_home(TableHomes& homes, TableSpec table, const protocol::Alteration& change) {
  if (const auto* policy = std::get_if<RowPolicy>(&change)) table.policy = *policy;
  const auto* rename = std::get_if<protocol::Rename>(&change);
  const bool has_had_table = rename != nullptr && homes.is_decided(table_id(rename->name));
  if (has_had_table) homes.spread(table_id(rename->name));
  has_had_table || !may_have_home(table) ? homes.spread(table.id()) : homes.finish_move(table.id());
}

void prepare(Session& session, AlterTable request) try {
  request.stage = AlterTable::Stage::kPrepare;
  while (!std::ranges::all_of(session.ask_every_shard<bool>(request), std::identity()))
    check_interruption();
} catch (...) {
  try {
    session.broadcast(AlterTable{request.name, request.change, AlterTable::Stage::kCancel});
  } catch (const Error& error) {
    log_debug(error.what());  // A shard also frees its copy once this client has gone.
  }
  throw;
}

// Returns the table as it is afterwards, unless it has been dropped.
std::optional<Table> alter(Session& session, const TableSpec& table,
                           const protocol::Alteration& change) {
  const InterruptibleLock idle = session.checkpointer().wait_until_idle();
  const InterruptibleLock turn = session.hold_steps();
  AlterTable request{table.name, change};
  session.broadcast(request);
  if (!request.drops()) settle_home(session.homes(), table, change);
  prepare(session, request);

  const InterruptionScope uninterruptible({});
  request.stage = AlterTable::Stage::kCommit;
  // An embedded shard frees the table under its old number, so no handle may use that meanwhile.
  session.unbind(table.name);
  try {
    for (std::uint32_t shard = session.shard_count(); shard-- != 0;) session.ask(shard, {request});
  } catch (const Error&) {
    session.open(table.name);
    throw;
  }
  if (request.drops()) return std::nullopt;
  const auto* rename = std::get_if<protocol::Rename>(&change);
  return session.open(rename == nullptr ? table.name : rename->name);
}

}  // namespace

void Table::drop() const { alter(*session_, declared_->spec, protocol::Drop{}); }

void Table::rename(const std::string& name) {
  declared_ = alter(*session_, declared_->spec, protocol::Rename{name}).value_or(*this).declared_;
}

void Table::resize(int dim) {
  validate_dim(dim, name());
  const protocol::Resize change{static_cast<std::uint32_t>(dim)};
  declared_ = alter(*session_, declared_->spec, change).value_or(*this).declared_;
}

void Table::set_optimizer(const Optimizer& optimizer) const {
  alter(*session_, declared_->spec, make_optimizer_spec(optimizer));
}

void Table::set_policy(const RowPolicy& policy) const { alter(*session_, declared_->spec, policy); }

}  // namespace hotrow
