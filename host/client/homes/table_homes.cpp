#include "host/client/homes/table_homes.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/client/homes/pooled_lists.h"
#include "host/client/homes/spread_table.h"
#include "host/client/join_shards.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

using protocol::Residence;

// A home does all of a table's work, so it has to save at least a third of the bytes, and this
// many.
constexpr std::uint64_t kLeastSavedBytes = 256 << 10;
constexpr int kMostLeaseRounds = 100;

bool saves_enough(std::uint64_t pooled_bytes, std::uint64_t distinct_bytes) {
  return distinct_bytes >= pooled_bytes + std::max(pooled_bytes / 2, kLeastSavedBytes);
}

std::uint64_t keys_of(std::span<const Operand> operands, const DeclaredTable& table) {
  std::uint64_t keys = 0;
  for (const Operand& operand : operands) keys += operand.table == &table ? operand.keys.size() : 0;
  return keys;
}

}  // namespace

void TableHomes::configure(const ClientOptions& options) {
  is_on_ = options.servers.size() > 1 && options.updates == Updates::kSync;
  can_pool_ = options.payload == Precision::kFloat32;
  if (options.read_only) reading_ = Purpose::kLook;
  timeouts_ = timeouts_of(options);
}

std::optional<TableHomes::Known> TableHomes::known(std::uint64_t table) const {
  const Lock lock(mutex_);
  const auto found = tables_.find(table);
  return found == tables_.end() ? std::nullopt : std::optional(found->second);
}

std::uint64_t TableHomes::keys_in_step(std::span<const Operand> operands,
                                       const DeclaredTable& table) const {
  return keys_of(operands, table) * static_cast<std::uint64_t>(session_.world_size());
}

void TableHomes::choose(const protocol::ChooseHomes& request) {
  const auto homes = protocol::decode<protocol::Homes>(session_.ask(0, {request}).head);
  const Lock lock(mutex_);
  for (const auto& [table, home] : homes) {
    require(home == kNoHome || home < session_.shard_count(),
            "a reply is malformed: there is no shard {}", home);
    tables_.try_emplace(table, Known{home, home == kNoHome});
  }
}

std::uint32_t TableHomes::ask_home(const protocol::AskHome& request) {
  const std::uint32_t home = known(request.table).value_or(Known{}).home;
  if (home == kNoHome) return kNoHome;
  const bool may_write = request.purpose != reading_;
  while (true) {
    const Moment sent = now();
    auto residence = protocol::decode<Residence>(session_.ask(home, {request}).head);
    if (residence == Residence::kLeaving && may_write) {
      residence = spread_table(session_, request.table, home, timeouts_);
      if (residence == Residence::kWhole) continue;  // That reply was no lease.
    }
    if (residence == Residence::kUndecided) return kNoHome;
    if (residence == Residence::kSpread && !session_.is_read_only())
      choose({.spread = {request.table}});
    const Lock lock(mutex_);
    Known& table = tables_[request.table];
    table.is_confirmed = true;
    if (residence == Residence::kSpread) table.home = kNoHome;
    if (request.purpose == Purpose::kWrite) table.lease = sent;
    return table.home;
  }
}

// Returns what one direction of the call would move if the table had a home, or 0 if that would
// save too little against sending its distinct rows.
std::uint64_t TableHomes::bytes_if_pooled(std::span<const Operand> operands,
                                          const DeclaredTable& table, Stream stream) const {
  std::vector<std::span<const Key>> lists;
  std::uint64_t rows = 0;
  std::uint64_t input_bytes = 0;
  for (const auto& [of, keys, values, bags, stride, lr] : operands) {
    if (of != &table) continue;
    lists.push_back(keys);
    rows += bags.offsets.empty() ? keys.size() : bags.offsets.size() - 1;
    input_bytes += keys.size_bytes() + bags.offsets.size_bytes() + bags.weights.size_bytes();
  }
  const std::uint64_t keys = keys_of(operands, table);
  const std::uint64_t row_bytes = table.spec.dim * sizeof(float);
  const std::uint64_t pooled = input_bytes + rows * row_bytes;
  if (!can_pool_ || !may_have_home(table.spec) || !has_long_bags(keys, rows) ||
      keys > kMaxBatchKeys || !saves_enough(pooled, keys * (sizeof(Key) + row_bytes))) {
    return 0;
  }
  std::vector<Key> all = session_.download<Key>(lists, stream);
  std::ranges::sort(all);
  const std::uint64_t distinct = all.size() - std::ranges::unique(all).size();
  return saves_enough(pooled, distinct * (sizeof(Key) + row_bytes)) ? pooled : 0;
}

std::vector<std::uint32_t> TableHomes::find(std::span<const Operand> operands, bool decides,
                                            Stream stream) {
  if (!is_on_) return {};
  std::optional<protocol::ChooseHomes> request;
  for (const Operand& operand : operands) {
    const std::uint64_t table = operand.table->spec.id();
    if (operand.keys.empty() || known(table)) continue;
    if (!request) request.emplace();
    if (decides && !request->wishes.contains(table))
      request->wishes[table] = bytes_if_pooled(operands, *operand.table, stream);
  }
  if (request) choose(*request);

  std::vector<std::uint32_t> homes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const DeclaredTable& table = *operands[i].table;
    Known now = known(table.spec.id()).value_or(Known{});
    if (now.home != kNoHome && !now.is_confirmed) {
      now.home = ask_home({table.spec.id(), reading_, keys_in_step(operands, table)});
    }
    if (now.home == kNoHome) continue;
    homes.resize(operands.size(), kNoHome);
    homes[i] = now.home;
  }
  return homes;
}

std::vector<std::uint32_t> TableHomes::for_lookup(std::span<const Operand> operands, OnMiss on_miss,
                                                  Stream stream) {
  return find(operands, on_miss == OnMiss::kInsert, stream);
}

std::vector<std::uint32_t> TableHomes::for_write(std::span<const Operand> operands, Stream stream,
                                                 KeptLeases& leases) {
  std::vector<std::uint32_t> homes = find(operands, true, stream);
  if (homes.empty()) return homes;
  const auto lacks_lease = [&](std::size_t i) {
    if (homes[i] == kNoHome) return false;
    const auto [home, is_confirmed, lease] = known(operands[i].table->spec.id()).value_or(Known{});
    homes[i] = home;
    return home != kNoHome &&
           (!lease || lease->lease_ends != now().lease_ends ||
            Clock::now() >= lease->time + protocol::lease_time(timeouts_.silent));
  };
  // Asking for one lease may take so long that another is too old by then. None is kept meanwhile,
  // since the table may have to be spread, which waits for other clients' leases.
  for (int round = 0; round < kMostLeaseRounds; ++round) {
    leases = session_.keep_leases();
    std::size_t i = 0;
    while (i < homes.size() && !lacks_lease(i)) ++i;
    if (i == homes.size()) return homes;
    leases = {};
    for (; i < homes.size(); ++i) {
      const DeclaredTable& table = *operands[i].table;
      if (lacks_lease(i))
        ask_home({table.spec.id(), Purpose::kWrite, keys_in_step(operands, table)});
    }
  }
  throw Timeout("the shards that hold tables whole answer too slowly for the timeout");
}

void TableHomes::recheck(std::span<const Operand> operands, std::span<const std::uint32_t> homes,
                         OnMiss on_miss) {
  const Purpose purpose = on_miss == OnMiss::kInsert ? Purpose::kWrite : reading_;
  for (std::size_t i = 0; i < homes.size(); ++i) {
    if (homes[i] != kNoHome) ask_home({operands[i].table->spec.id(), purpose});
  }
}

TableHomes::Moment TableHomes::now() const {
  const Lock lock(mutex_);
  return {lease_ends_, Clock::now()};
}

void TableHomes::note_pulled(std::span<const Operand> operands,
                             std::span<const std::uint32_t> homes, Moment sent) {
  const Lock lock(mutex_);
  for (std::size_t i = 0; i < homes.size() && sent.lease_ends == lease_ends_; ++i) {
    if (homes[i] != kNoHome) tables_[operands[i].table->spec.id()].lease = sent;
  }
}

void TableHomes::end_leases() {
  const Lock lock(mutex_);
  ++lease_ends_;
}

void TableHomes::note_homeless(std::uint64_t table) {
  const Lock lock(mutex_);
  tables_[table] = {kNoHome, true};
}

std::uint32_t TableHomes::look_up(const TableSpec& table) {
  return is_decided(table.id()) ? ask_home({table.id(), reading_}) : kNoHome;
}

void TableHomes::before_declaring(const TableSpec& table) {
  if (!is_on_ || may_have_home(table) || look_up(table) == kNoHome) return;
  const InterruptibleLock turn = session_.hold_steps();
  ask_home({table.id(), Purpose::kDeclarePolicy});
}

bool TableHomes::is_decided(std::uint64_t table) {
  if (is_on_ && !known(table)) choose({});
  return is_on_ && known(table).has_value();
}

void TableHomes::spread(std::uint64_t table) {
  if (is_decided(table)) ask_home({table, Purpose::kLeave});
}

void TableHomes::finish_move(std::uint64_t table) {
  if (is_decided(table)) ask_home({table, Purpose::kWrite});
  end_leases();
}

protocol::Homes TableHomes::for_save() {
  if (!is_on_) return {};
  choose({});
  std::vector<std::uint64_t> with_home;
  {
    const Lock lock(mutex_);
    for (const auto& [table, state] : tables_) {
      if (state.home != kNoHome) with_home.push_back(table);
    }
  }
  protocol::Homes homes;
  for (const std::uint64_t table : with_home) {
    if (const std::uint32_t home = ask_home({table}); home != kNoHome) homes[table] = home;
  }
  return homes;
}

protocol::Homes TableHomes::for_restore(const std::vector<protocol::TableSize>& tables) {
  if (!is_on_) return {};
  protocol::ChooseHomes request;
  std::uint64_t total = 0;
  for (const auto& [table, bytes, had_home] : tables) {
    if (had_home && can_pool_) request.wishes[table] = 1 + bytes;
    total += bytes;
  }
  choose(request);
  protocol::Homes homes;
  std::vector<std::uint64_t> bytes_by_shard(session_.shard_count(), total / session_.shard_count());
  for (const auto& [table, bytes, had_home] : tables) {
    const std::uint32_t home = known(table).value_or(Known{}).home;
    if (home == kNoHome) continue;
    if (protocol::decode<bool>(
            session_.ask(home, {protocol::AskRoom{table, bytes, bytes_by_shard[home]}}).head)) {
      homes[table] = home;
      bytes_by_shard[home] += bytes;
    }
  }
  end_leases();  // The homes now tell what the restore has made of their tables.
  return homes;
}

}  // namespace hotrow
