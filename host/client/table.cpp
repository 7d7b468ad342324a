#include "hotrow/table.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/client/session.h"

namespace hotrow {

using protocol::WriteKind;

namespace {

// While a table leaves its home, the other shards have copies of its rows, which do not count.
std::vector<TableStats> stats_by_shard(Session& session, const TableSpec& spec) {
  const std::uint32_t home = session.homes().look_up(spec);
  std::vector<TableStats> shards = session.ask_every_shard<TableStats>(protocol::Stats{spec.id()});
  if (home == kNoHome) return shards;
  if (session.homes().look_up(spec) != home) return stats_by_shard(session, spec);
  for (std::uint32_t shard = 0; shard < shards.size(); ++shard) {
    if (shard != home) shards[shard].rows = 0;
  }
  return shards;
}

// Sends a Scan or ScanState for the chunk at that position.
template <class Request>
Message ask_for_chunk(Session& session, const TableSpec& spec, ScanPosition& position,
                      Request request) {
  const bool is_first = position.shard == 0 && position.cursor == 0 && !position.is_only_shard;
  if (const std::uint32_t home = is_first ? session.homes().look_up(spec) : kNoHome;
      home != kNoHome)
    position = {home, 0, true};
  request.table = spec.id();
  request.cursor = position.cursor;
  Message reply = session.ask(position.shard, {request});
  if (position.is_only_shard && session.homes().look_up(spec) != position.shard)
    throw Unavailable(spec.title() + " was spread over the shards during the scan; scan it again");
  return reply;
}

// A shard's last chunk gives a cursor of 0, and the scan then goes on to the next shard.
void advance(const Session& session, ScanPosition& position, std::uint64_t next_cursor) {
  position.cursor = next_cursor;
  if (next_cursor == 0)
    position.shard = position.is_only_shard ? session.shard_count() : position.shard + 1;
}

}  // namespace

Table::Table(std::shared_ptr<Session> session, const DeclaredTable* declared,
             const Schedule& schedule)
    : session_(std::move(session)),
      declared_(declared),
      schedule_(schedule ? std::make_shared<const Schedule>(schedule) : nullptr) {}

const std::string& Table::name() const { return declared_->spec.name; }
int Table::dim() const { return static_cast<int>(declared_->spec.dim); }

void Table::pull(std::span<const Key> keys, std::span<float> rows, Stream stream) const {
  const Operand operand{declared_, keys, OperandRows(rows)};
  session_->complete(stream,
                     [&] { return session_->lookup({&operand, 1}, OnMiss::kInsert, stream); });
}

std::vector<float> Table::pull(std::span<const Key> keys) const {
  std::vector<float> rows(keys.size() * declared_->spec.dim);
  pull(keys, rows);
  return rows;
}

void Table::read(std::span<const Key> keys, std::span<float> rows, Stream stream) const {
  const Operand operand{declared_, keys, OperandRows(rows)};
  session_->complete(stream,
                     [&] { return session_->lookup({&operand, 1}, OnMiss::kZeros, stream); });
}

std::vector<float> Table::read(std::span<const Key> keys) const {
  std::vector<float> rows(keys.size() * declared_->spec.dim);
  read(keys, rows);
  return rows;
}

void Table::assign(std::span<const Key> keys, std::span<const float> rows, Stream stream) const {
  const Operand operand{declared_, keys, OperandRows(rows)};
  session_->complete(stream,
                     [&] { return session_->write({&operand, 1}, WriteKind::kAssign, stream); });
}

void Table::erase(std::span<const Key> keys, Stream stream) const {
  const Operand operand{declared_, keys};
  session_->complete(stream,
                     [&] { return session_->write({&operand, 1}, WriteKind::kErase, stream); });
}

void Table::reserve(std::uint64_t rows) const {
  session_->broadcast(protocol::Reserve{declared_->spec.id(), rows});
}

std::uint64_t Table::size() const { return stats().rows; }

std::vector<std::uint64_t> Table::shard_sizes() const {
  std::vector<std::uint64_t> sizes;
  for (const TableStats& shard : stats_by_shard(*session_, declared_->spec))
    sizes.push_back(shard.rows);
  return sizes;
}

TableStats Table::stats() const {
  TableStats total;
  for (const TableStats& shard : stats_by_shard(*session_, declared_->spec))
    add_shard(total, shard);
  return total;
}

TableOccupancy Table::occupancy() const {
  TableOccupancy total;
  for (const auto& shard :
       session_->ask_every_shard<TableOccupancy>(protocol::Occupancy{declared_->spec.id()}))
    add_shard(total, shard);
  return total;
}

void Table::scan(const Visitor& visit) const {
  for (ScanPosition position; scan_next(position, visit);) {
  }
}

bool Table::scan_next(ScanPosition& position, const Visitor& visit) const {
  const TableSpec& spec = declared_->spec;
  while (position.shard < session_->shard_count()) {
    const auto [head, payload] = ask_for_chunk(*session_, spec, position, protocol::Scan{});
    const auto progress = protocol::decode<protocol::ScanProgress>(head);
    advance(*session_, position, progress.next_cursor);
    if (progress.count == 0) continue;
    // A shard sends these rows from host memory, so that is where they land.
    const PayloadLayout layout(std::array{protocol::TableKeys{spec.id(), spec.dim, progress.count}},
                               Contents::kKeysAndRows);
    require_payload_size(payload, layout.bytes());
    visit({layout.keys(payload, 0), progress.count},
          {layout.all_rows(payload).as<float>(), std::size_t{progress.count} * spec.dim});
    return true;
  }
  return false;
}

bool Table::scan_next_state(ScanPosition& position, const Visitor& visit) const {
  while (position.shard < session_->shard_count()) {
    const auto chunk = protocol::decode<protocol::StateChunk>(
        ask_for_chunk(*session_, declared_->spec, position, protocol::ScanState{}).head);
    advance(*session_, position, chunk.next_cursor);
    if (chunk.keys.empty()) continue;
    visit(chunk.keys, chunk.state);
    return true;
  }
  return false;
}

void Table::assign_state(std::span<const Key> keys, std::span<const float> state) const {
  const TableSpec& spec = declared_->spec;
  const std::size_t width = keys.empty() ? 0 : state.size() / keys.size();
  require(width * keys.size() == state.size(), "{}: {} floats of state do not fit {} keys",
          spec.title(), state.size(), keys.size());
  require(all_finite(state), "{}: the state holds NaN or Inf", spec.title());
  std::vector<Key> sorted(keys.begin(), keys.end());
  std::ranges::sort(sorted);
  require(std::ranges::adjacent_find(sorted) == sorted.end(), "{}: the state repeats a key",
          spec.title());
  const ShardMap map{session_->shard_count(), session_->sharding()};
  const std::size_t most = kRecordChunkBytes / (sizeof(Key) + sizeof(float) * (spec.dim + width));
  for (std::size_t first = 0; first < keys.size(); first += most) {
    InterruptibleLock turn = session_->hold_steps();
    KeptLeases leases;
    const std::vector homes =
        session_->homes().for_write(std::array{Operand{declared_, keys}}, {}, leases);
    std::vector<protocol::AssignState> shares(map.count);
    for (std::size_t i = first; i < std::min(keys.size(), first + most); ++i) {
      protocol::AssignState& share =
          shares[map.shard_of(keys[i], homes.empty() ? kNoHome : homes.front())];
      share.keys.push_back(keys[i]);
      std::ranges::copy(state.subspan(i * width, width), std::back_inserter(share.state));
    }
    std::vector<std::optional<ControlRequest>> requests;
    requests.reserve(shares.size());
    for (protocol::AssignState& share : shares)
      requests.emplace_back(ControlRequest{protocol::ChangeTable{spec.id(), std::move(share)}});
    session_->ask_all(std::move(requests), std::move(turn));
  }
}

void Table::set_steps(std::uint64_t steps) const {
  const protocol::ChangeTable request{declared_->spec.id(), protocol::SetSteps{steps}};
  session_->broadcast(request, session_->hold_steps());
}

void Table::clear() const {
  const InterruptibleLock idle = session_->checkpointer().wait_until_idle();
  const InterruptibleLock turn = session_->hold_steps();
  // No shard clears its share unless all may.
  for (const bool only_checks : {true, false}) {
    session_->broadcast(protocol::ChangeTable{declared_->spec.id(), protocol::Clear{only_checks}});
  }
}

std::uint64_t Table::digest() const {
  std::uint64_t digest = hash_key(static_cast<Key>(stats().steps), declared_->spec.id());
  for (ScanPosition position; position.shard < session_->shard_count();) {
    const auto progress = protocol::decode<protocol::ScanProgress>(
        ask_for_chunk(*session_, declared_->spec, position, protocol::Scan{.digest_only = true})
            .head);
    advance(*session_, position, progress.next_cursor);
    digest += progress.digest;
  }
  return digest;
}

}  // namespace hotrow
