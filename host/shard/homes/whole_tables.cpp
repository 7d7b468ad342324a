#include "host/shard/homes/whole_tables.h"

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow {

using protocol::Residence;

namespace {

double bytes_of(std::uint64_t keys, std::size_t bytes_each) {
  return static_cast<double>(keys) * static_cast<double>(bytes_each);
}

}  // namespace

// A table leaves while there is still room for a copy of this shard's share of it, for it to grow
// by a quarter, and for what a step may add besides.
bool WholeTables::is_crowded(std::uint32_t table, double step_bytes) const {
  const TableStore& store = tables_.store();
  const auto bytes = static_cast<double>(store.occupancy(table).bytes);
  return static_cast<double>(store.free_bytes()) < bytes / shard_count_ + bytes / 4 + step_bytes;
}

Residence WholeTables::ask(const protocol::AskHome& request, const Sender& sender) {
  using Purpose = protocol::AskHome::Purpose;
  if (!states_.contains(request.table)) {
    if (!tables_.has(request.table)) return Residence::kSpread;  // A restore of it has failed.
    const std::uint32_t table = tables_.find(request.table);
    const TableSpec& spec = tables_.spec(table);
    const RecordFormat format = record_format(spec);
    const double step_bytes =
        bytes_of(request.keys_in_step, scratch_per_key(format) + format.stride * sizeof(float));
    begin_anew(request.table, may_have_home(spec) && tables_.store().stats(table).rows == 0 &&
                                  !is_crowded(table, step_bytes));
  }
  State& state = states_.at(request.table);
  if (request.purpose == Purpose::kDeclarePolicy && state.residence == Residence::kWhole &&
      !tables_.is_declared(request.table)) {
    state.residence = tables_.has(request.table) ? Residence::kLeaving : Residence::kSpread;
  }
  if (request.purpose == Purpose::kWrite) {
    state.leases.erase(sender.session);
    give_leases(std::array{protocol::TableKeys{.table = request.table, .is_whole = true}}, sender);
  }
  return state.residence;
}

bool WholeTables::has_room(const protocol::AskRoom& request) const {
  const auto found = states_.find(request.table);
  if (found != states_.end() && found->second.residence != Residence::kWhole) return false;
  TableStore& store = tables_.store();
  const std::size_t capacity = store.free_bytes() + store.budget().used();
  // A table takes more than the least that it could, and then needs room for half of that.
  return request.other_bytes <= capacity &&
         request.table_bytes <= (capacity - request.other_bytes) / 2;
}

void WholeTables::require_present(std::span<const protocol::TableKeys> tables, Use use) const {
  for (const protocol::TableKeys& table : tables) {
    if (!table.is_whole) continue;
    const auto found = states_.find(table.table);
    const Residence residence =
        found == states_.end() ? Residence::kSpread : found->second.residence;
    if (residence == Residence::kWhole) continue;
    if (residence == Residence::kLeaving &&
        (use == Use::kRead || (use == Use::kWrite && !found->second.departure)))
      continue;
    throw Unavailable(tables_.spec(tables_.find(table.table)).title() + " is no longer whole here");
  }
}

void WholeTables::give_leases(std::span<const protocol::TableKeys> pulled, const Sender& sender) {
  for (const protocol::TableKeys& table : pulled) {
    const auto found = table.is_whole ? states_.find(table.table) : states_.end();
    if (found == states_.end() || found->second.residence != Residence::kWhole) continue;
    auto& leases = found->second.leases;
    const Clock::time_point now = Clock::now();
    std::erase_if(leases, [&](const auto& lease) { return lease.second < now; });
    leases[sender.session] = now + sender.timeout / 2;
  }
}

void WholeTables::end_leases(std::uint64_t session) {
  for (auto& [table, state] : states_) state.leases.erase(session);
}

void WholeTables::leave_if_crowded(std::span<const protocol::TableKeys> pushed) {
  const std::size_t used = tables_.store().budget().used();
  const auto is_whole = [](const auto& entry) {
    return entry.second.residence == Residence::kWhole;
  };
  if (std::ranges::none_of(states_, is_whole) || std::exchange(memory_at_last_look_, used) == used)
    return;
  // The step's scratch has been taken already, but the next step's keys may all be new.
  double step_bytes = 0;
  for (const protocol::TableKeys& table : pushed) {
    step_bytes += bytes_of(
        table.count, record_format(tables_.spec(tables_.find(table.table))).stride * sizeof(float));
  }
  for (auto& [id, state] : states_) {
    if (!holds(id) || !tables_.has(id) || !is_crowded(tables_.find(id), step_bytes)) continue;
    state.residence = Residence::kLeaving;
    log_info(fmt::format("{} has outgrown shard {}, and is being spread over all {}",
                         tables_.spec(tables_.find(id)).title(), shard_, shard_count_));
    return;  // That may make enough room for the others.
  }
}

void WholeTables::stay_for_new_generation() {
  for (auto& [table, state] : states_) {
    state.leases.clear();
    state.mover_expiry = {};
    if (state.residence == Residence::kLeaving && !state.departure)
      state.residence = Residence::kWhole;
  }
  memory_at_last_look_ = 0;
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
  if (is_held_up ||
      std::ranges::any_of(state.leases, [&](const auto& lease) { return now < lease.second; })) {
    ++state.progress;  // Each of those has a deadline of its own.
    return with_no_rows();
  }
  if (state.mover != sender.session && now < state.mover_expiry) return with_no_rows();
  state.mover = sender.session;
  state.mover_expiry = now + sender.timeout / 2;

  if (state.departure && state.departure->is_outdated()) state.departure.reset();
  if (!state.departure) {
    state.departure.emplace(tables_, tables_.find(request.table),
                            ShardMap{shard_count_, request.sharding}, shard_, staging_);
  } else if (request.delivered == state.progress && state.departure->advance()) {
    state.departure.reset();
    state.residence = Residence::kSpread;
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
  if (count != 0) tables_.enforcer().load(table, records);
  return true;
}

void WholeTables::note_restored(std::uint64_t table, bool is_home, bool has_rows) {
  if (is_home || has_rows || states_.contains(table)) begin_anew(table, is_home);
}

void WholeTables::begin_anew(std::uint64_t table, bool is_home) {
  State& state = states_[table];
  state.departure.reset();
  state.residence = is_home ? Residence::kWhole : Residence::kSpread;
  state.has_been_whole = is_home;
  memory_at_last_look_ = 0;
}

bool WholeTables::holds(std::uint64_t table) const {
  const auto found = states_.find(table);
  return found != states_.end() && found->second.residence == Residence::kWhole;
}

bool WholeTables::has_ever_held(std::uint64_t table) const {
  const auto found = states_.find(table);
  return found != states_.end() && found->second.has_been_whole;
}

}  // namespace hotrow
