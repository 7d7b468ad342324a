#include "host/client/homes/spread_table.h"

#include <thread>

#include "host/base/require.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

constexpr Duration kPollInterval{5};

// Returns whether every shard took its records.
bool deliver(Session& session, std::uint64_t table, const std::vector<TableStats>& stats,
             const std::vector<std::uint64_t>& bytes, Buffer records) {
  require(bytes.size() == stats.size(), "a reply is malformed: it has rows for other shards");
  std::vector<std::optional<ControlRequest>> requests(stats.size());
  for (std::size_t shard = 0; shard < stats.size(); ++shard) {
    require(bytes[shard] <= records.size(), "a reply is malformed: it ends early");
    if (bytes[shard] == 0) continue;
    requests[shard] = {protocol::LoadRows{table, stats[shard].steps},
                       records.slice(0, bytes[shard])};
    records = records.after(bytes[shard]);
  }
  return std::ranges::all_of(session.ask_all(std::move(requests)), [](const Message& reply) {
    return reply.head.empty() || protocol::decode<bool>(reply.head);
  });
}

}  // namespace

protocol::Residence spread_table(Session& session, std::uint64_t table, std::uint32_t home,
                                 ShardLink::Timeouts timeouts) {
  const Duration timeout = timeouts.silent;
  const Deadline for_leases(timeouts.busy);
  // The rows hold the last step, so no shard may get them before it has applied that step too.
  session.broadcast(protocol::ReadParts{true, {}});
  std::vector stats = session.ask_every_shard<TableStats>(protocol::Stats{table});
  protocol::MoveRows request{table, session.sharding()};
  std::uint64_t progress = 0;
  for (Deadline stall(timeout); !stall.passed(); check_interruption()) {
    const Message reply = session.ask(home, {request});
    const auto moving = protocol::decode<protocol::MovingRows>(reply.head);
    if (moving.residence != protocol::Residence::kLeaving) return moving.residence;
    request.delivered.reset();
    if (moving.bytes.empty()) {
      std::this_thread::sleep_for(kPollInterval);
    } else if (deliver(session, table, stats, moving.bytes, reply.payload)) {
      request.delivered = moving.progress;
    } else {
      stats = session.ask_every_shard<TableStats>(protocol::Stats{table});
      continue;  // That was no progress.
    }
    if (moving.awaits_lease && for_leases.passed()) {
      throw Timeout(fmt::format(
          "a table has outgrown shard {}, but cannot be spread: another client that pulled from it "
          "has neither pushed nor left within {}; busy_timeout allows longer",
          home, describe(timeouts.busy)));
    }
    if (std::exchange(progress, moving.progress) != moving.progress || moving.awaits_lease)
      stall = Deadline(timeout);
  }
  throw Timeout(fmt::format("shard {} got no further with spreading a table within {}", home,
                            describe(timeout)));
}

}  // namespace hotrow
