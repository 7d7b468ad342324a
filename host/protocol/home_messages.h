// A table with long bags is held whole by one shard, its home, which pools the bags. These messages
// give a table its home, and spread its rows over all shards if it outgrows that. A table never
// moves the other way. host/shard/homes/whole_tables.h says why no push is lost meanwhile.

#pragma once

#include <algorithm>

#include "host/base/deadline.h"
#include "host/protocol/codec.h"
#include "host/rows/hash.h"

namespace hotrow::protocol {

// This maps tables' ids to their homes, which may be kNoHome.
using Homes = std::map<std::uint64_t, std::uint32_t>;

// Goes to shard 0, where the first wish for a table decides. Its reply is the Homes of all tables
// that have been decided on. Any other table has no rows.
struct ChooseHomes {
  // By table: the bytes that its home would have to handle, or 0 for a table that is to have none.
  std::map<std::uint64_t, std::uint64_t> wishes{};
  // These tables have been spread, or their homes have declined them.
  std::vector<std::uint64_t> spread{};
};

// How a table stands with its home. The rows of one that is leaving are whole, but only for reads.
// A table has no rows while its home is undecided.
enum class Residence : std::uint8_t { kWhole, kLeaving, kSpread, kUndecided };

// Returns how long a client with that timeout may begin a write under a lease. It has a bound,
// since an idle client holds up a table's leave for as long.
inline Duration lease_time(Duration timeout) {
  return std::min<Duration>(timeout / 4, std::chrono::seconds(15));
}

// Goes to a table's home, which decides at the first of these whether it has room. Its reply is a
// Residence.
struct AskHome {
  // Unless it only reads, the client goes on to spread a table that is leaving.
  enum class Purpose : std::uint8_t {
    // The home decides nothing for this one, which a read-only client sends.
    kLook,
    kRead,
    // The request waits for the step, and a reply of kWhole is a lease, as a pull's reply is.
    kWrite,
    // A restored table that nobody has declared is to leave, since it is about to get a policy.
    kDeclarePolicy,
    // The table is to leave, since it is about to be altered.
    kLeave,
  };

  std::uint64_t table = 0;
  Purpose purpose = Purpose::kRead;
  // How many keys all workers together are expected to send in a step.
  std::uint64_t keys_in_step = 0;
};

// Goes to a table's home, and changes nothing. Its reply is a bool: whether a restore may put the
// table there.
struct AskRoom {
  std::uint64_t table = 0;
  std::uint64_t table_bytes = 0;
  // What else the restore brings to that shard.
  std::uint64_t other_bytes = 0;
};

// Goes to the home of a table that is leaving. Its reply is a MovingRows.
struct MoveRows {
  std::uint64_t table = 0;
  Sharding sharding = Sharding::kHash;
  // The `progress` of the last reply, if the rows that came with it have been delivered.
  std::optional<std::uint64_t> delivered{};
};

// Its payload has the records for each shard in turn.
struct MovingRows {
  Residence residence = Residence::kLeaving;
  // This number keeps changing for as long as the move, or a save that it waits for, goes on.
  std::uint64_t progress = 0;
  // The size of each shard's records. It is empty if this client is to wait and ask again.
  std::vector<std::uint64_t> bytes{};
  // Whether another client may still write to the table.
  bool awaits_lease = false;
};

// Its payload is one shard's records from a MovingRows. Its reply is a bool: whether it took them.
struct LoadRows {
  std::uint64_t table = 0;
  // The table's steps on that shard before the records were asked for. If the table has been
  // trained since, the move is over and they are stale.
  std::uint64_t steps = 0;
};

auto fields(Wire, Is<ChooseHomes> auto& m) { return std::tie(m.wishes, m.spread); }
auto fields(Wire, Is<AskHome> auto& m) { return std::tie(m.table, m.purpose, m.keys_in_step); }
auto fields(Wire, Is<AskRoom> auto& m) { return std::tie(m.table, m.table_bytes, m.other_bytes); }
auto fields(Wire, Is<MoveRows> auto& m) { return std::tie(m.table, m.sharding, m.delivered); }
auto fields(Wire, Is<MovingRows> auto& m) {
  return std::tie(m.residence, m.progress, m.bytes, m.awaits_lease);
}
auto fields(Wire, Is<LoadRows> auto& m) { return std::tie(m.table, m.steps); }

}  // namespace hotrow::protocol
