#include "host/shard/homes/whole_tables.h"

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/shard/tables/scratch_charge.h"
#include "host/shard/tables/table_requests.h"

namespace hotrow {

using protocol::Residence;

namespace {

// A shard is told a little less than a client's timeout, and counts from the last heartbeat. The
// client has certainly given up on its write after this many of those.
constexpr int kTimeoutsInLease = 2;

}  // namespace

void WholeTables::expect_keys(std::uint64_t table, std::uint64_t keys) {
  if (!holds(table) || !tables_.has(table)) return;
  const RecordFormat format = record_format(tables_.spec(tables_.find(table)));
  const std::size_t per_key = scratch_per_key(format) + format.stride * sizeof(float);
  states_.at(table).step_bytes = static_cast<double>(keys) * static_cast<double>(per_key);
}

// Every home keeps as much free as its whole tables take. If all of them leave at once, each then
// has room for a copy of its own share and for the shares that arrive from the others.
bool WholeTables::is_crowded(double margin) const {
  const TableStore& store = tables_.store();
  double needed = 0;
  for (const auto& [table, state] : states_) {
    if (!holds(table) || !tables_.has(table)) continue;
    const std::uint32_t number = tables_.find(table);
    const auto taken = static_cast<double>(store.occupancy(number).bytes);
    const auto reserved = reserved_rows_.find(table);
    const double rows =
        reserved == reserved_rows_.end() ? 0 : static_cast<double>(reserved->second);
    const double to_take =
        std::max(0.0, rows * record_format(tables_.spec(number)).stride * sizeof(float) - taken);
    needed += taken + 2 * to_take + state.step_bytes;
  }
  return static_cast<double>(store.free_bytes()) < needed * margin;
}

Residence WholeTables::ask(const protocol::AskHome& request, const Sender& sender) {
  using Purpose = protocol::AskHome::Purpose;
  if (!states_.contains(request.table)) {
    if (request.purpose == Purpose::kLook) return Residence::kUndecided;
    if (!tables_.has(request.table)) return Residence::kSpread;  // A restore of it has failed.
    const std::uint32_t table = tables_.find(request.table);
    begin_anew(request.table,
               may_have_home(tables_.spec(table)) && tables_.store().stats(table).rows == 0);
    expect_keys(request.table, request.keys_in_step);
    if (is_crowded(kMargin)) begin_anew(request.table, false);
    make_room(request.table);
  }
  State& state = states_.at(request.table);
  const bool must_leave =
      request.purpose == Purpose::kLeave ||
      (request.purpose == Purpose::kDeclarePolicy && !tables_.is_declared(request.table));
  if (must_leave && state.residence == Residence::kWhole) {
    state.residence = tables_.has(request.table) ? Residence::kLeaving : Residence::kSpread;
  }
  if (request.purpose == Purpose::kWrite) {
    state.leases.erase(sender.session);
    if (request.keys_in_step != 0) expect_keys(request.table, request.keys_in_step);
    leave_if_crowded(1);
    give_lease(request.table, sender);
  }
  return state.residence;
}

void WholeTables::reserve(const protocol::Reserve& request) {
  tables_.enforcer().reserve(tables_.find(request.table), fullest_part(request.rows, shard_count_));
  std::uint64_t& rows = reserved_rows_[request.table];
  rows = std::max(rows, request.rows);
  memory_at_last_look_ = 0;
  make_room(request.table);
}

void WholeTables::make_room(std::uint64_t table) try {
  const auto found = reserved_rows_.find(table);
  if (found == reserved_rows_.end()) return;
  const bool stays = holds(table) && !is_crowded(kMargin);
  tables_.enforcer().reserve(tables_.find(table),
                             stays ? found->second : fullest_part(found->second, shard_count_));
} catch (const OutOfMemory& error) {
  log_debug(error.what());  // The table then grows, or leaves, as its rows come.
}

bool WholeTables::has_room(const protocol::AskRoom& request) const {
  const auto found = states_.find(request.table);
  if (found != states_.end() && found->second.residence != Residence::kWhole) return false;
  TableStore& store = tables_.store();
  const std::size_t capacity = store.free_bytes() + store.budget().used();
  // A table takes more than the least that it could, and then needs as much again to be free.
  return request.other_bytes <= capacity &&
         request.table_bytes <= (capacity - request.other_bytes) / 3;
}

bool WholeTables::are_present(std::span<const protocol::TableKeys> tables, Use use) const {
  return std::ranges::all_of(tables, [&](const protocol::TableKeys& table) {
    if (!table.is_whole) return true;
    if (!holds(table.table)) return false;
    const State& state = states_.at(table.table);
    return state.residence == Residence::kWhole || use == Use::kRead ||
           (use == Use::kWrite && !state.departure);
  });
}

void WholeTables::admit_pull(const protocol::Pull& pull, const Sender& sender,
                             std::uint64_t workers) {
  if (std::ranges::none_of(pull.tables, &protocol::TableKeys::is_whole)) return;
  std::map<std::uint64_t, std::uint64_t> keys;
  for (const protocol::TableKeys& table : key_counts(pull)) keys[table.table] += table.count;
  for (const auto& [table, count] : keys) expect_keys(table, count * workers);
  leave_if_crowded(1);
  for (const protocol::TableKeys& table : pull.tables) {
    if (table.is_whole) give_lease(table.table, sender);
  }
}

void WholeTables::give_lease(std::uint64_t table, const Sender& sender) {
  const auto found = states_.find(table);
  if (found == states_.end() || found->second.residence != Residence::kWhole) return;
  auto& leases = found->second.leases;
  const Clock::time_point now = Clock::now();
  std::erase_if(leases, [&](const auto& lease) { return lease.second.end < now; });
  leases[sender.session] = {now, now + kTimeoutsInLease * sender.timeout};
}

void WholeTables::keep_leases(const Sender& sender, Duration longest) {
  for (auto& [table, state] : states_) {
    if (const auto found = state.leases.find(sender.session); found != state.leases.end())
      found->second.end =
          std::min(Clock::now(), found->second.given + longest) + kTimeoutsInLease * sender.timeout;
  }
}

void WholeTables::end_leases(std::uint64_t session) {
  for (auto& [table, state] : states_) state.leases.erase(session);
}

void WholeTables::note_push(std::span<const protocol::TableKeys> pushed) {
  for (const protocol::TableKeys& table : pushed) {
    if (!table.is_whole) continue;
    State& state = states_.at(table.table);
    state.has_waiting_push = true;
    call_off_leave(state);
  }
}

void WholeTables::note_end_of_step() {
  for (auto& [table, state] : states_) state.has_waiting_push = false;
}

void WholeTables::leave_if_crowded(double margin) {
  const auto may_leave = [](const auto& entry) {
    return entry.second.residence == Residence::kWhole && !entry.second.has_waiting_push;
  };
  if (std::ranges::none_of(states_, may_leave)) return;
  const std::size_t used = tables_.store().budget().used();
  double step_bytes = 0;
  for (const auto& [table, state] : states_) step_bytes += holds(table) ? state.step_bytes : 0;
  if (used == memory_at_last_look_ && step_bytes <= step_bytes_at_last_look_ &&
      margin <= margin_at_last_look_) {
    return;
  }
  const bool is_full = is_crowded(margin);
  memory_at_last_look_ = is_full ? 0 : used;
  step_bytes_at_last_look_ = step_bytes;
  margin_at_last_look_ = margin;
  if (!is_full) return;
  for (auto& entry : states_) {
    if (!may_leave(entry) || !tables_.has(entry.first)) continue;
    entry.second.residence = Residence::kLeaving;
    log_info(fmt::format("{} has outgrown shard {}, and is being spread over all {}",
                         tables_.spec(tables_.find(entry.first)).title(), shard_, shard_count_));
  }
}

void WholeTables::call_off_leave(State& state) {
  if (state.residence != Residence::kLeaving || state.departure) return;
  state.residence = Residence::kWhole;
  memory_at_last_look_ = 0;
}

void WholeTables::stay_for_new_generation() {
  for (auto& [table, state] : states_) {
    state.leases.clear();
    state.mover_expiry = {};
    call_off_leave(state);
    // The step may be on its way again, so the table stays until one has been applied.
    state.has_waiting_push = true;
  }
}

Message WholeTables::move_rows(const protocol::MoveRows& request, const Sender& sender,
                               bool is_held_up) {
  const auto found = states_.find(request.table);
  require(found != states_.end() && request.sharding <= Sharding::kModulo,
          "a request to move rows is malformed");
  State& state = found->second;
  const auto with_no_rows = [&] {
    return Message{protocol::encode(protocol::MovingRows{state.residence, state.progress})};
  };
  if (state.residence != Residence::kLeaving) return with_no_rows();
  const Clock::time_point now = Clock::now();
  state.leases.erase(sender.session);
  if (is_held_up) {
    ++state.progress;  // The save has a deadline of its own.
    return with_no_rows();
  }
  if (std::ranges::any_of(state.leases, [&](const auto& lease) { return now < lease.second.end; }))
    return {protocol::encode(protocol::MovingRows{state.residence, state.progress, {}, true})};
  if (state.mover != sender.session && now < state.mover_expiry) return with_no_rows();
  state.mover = sender.session;
  state.mover_expiry = now + 2 * protocol::lease_time(sender.timeout);

  if (state.departure && state.departure->is_outdated()) state.departure.reset();
  if (!state.departure) {
    state.departure.emplace(tables_, tables_.find(request.table),
                            ShardMap{shard_count_, request.sharding}, shard_, staging_);
  } else if (request.delivered == state.progress && state.departure->advance()) {
    state.departure.reset();
    state.residence = Residence::kSpread;
    make_room(request.table);
    return with_no_rows();
  }
  protocol::MovingRows head{state.residence, ++state.progress};
  Buffer payload = state.departure->next_rows(head.bytes);
  return {protocol::encode(head), std::move(payload)};
}

bool WholeTables::load_rows(const protocol::LoadRows& request, const Buffer& payload) {
  const std::uint32_t table = tables_.find(request.table);
  const RecordFormat format = record_format(tables_.spec(table));
  const std::size_t count = payload.size() / (sizeof(Key) + format.floats * sizeof(float));
  const Records records = Records::allocate(format, count, staging_);
  require(records.bytes() == payload.size() && !payload.on_gpu(),
          "a message is malformed: its rows do not fit {}", tables_.spec(table).title());
  if (tables_.store().stats(table).steps != request.steps) return false;
  records.read_from(payload.data());
  tables_with_taken_rows_.insert(request.table);
  if (count != 0) tables_.enforcer().load(table, records);
  return true;
}

void WholeTables::note_restored(std::uint64_t table, bool is_home, bool has_rows) {
  reserved_rows_.erase(table);
  if (is_home || has_rows || states_.contains(table)) begin_anew(table, is_home);
}

void WholeTables::note_dropped(std::uint64_t table) {
  reserved_rows_.erase(table);
  const auto found = states_.find(table);
  if (found != states_.end() && found->second.residence == Residence::kLeaving)
    begin_anew(table, false);
}

void WholeTables::note_renamed(std::uint64_t from, std::uint64_t to) {
  if (states_.contains(from) && !states_.contains(to)) begin_anew(to, holds(from));
  note_dropped(from);
}

void WholeTables::begin_anew(std::uint64_t table, bool is_home) {
  State& state = states_[table];
  state.departure.reset();
  state.residence = is_home ? Residence::kWhole : Residence::kSpread;
  state.has_been_whole = is_home;
  state.has_waiting_push = false;
  memory_at_last_look_ = 0;
}

bool WholeTables::holds(std::uint64_t table) const {
  const auto found = states_.find(table);
  return found != states_.end() && found->second.residence != Residence::kSpread;
}

bool WholeTables::has_ever_held(std::uint64_t table) const {
  const auto found = states_.find(table);
  return found != states_.end() && found->second.has_been_whole;
}

}  // namespace hotrow
