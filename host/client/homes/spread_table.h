// A client spreads a table by carrying its rows from its home to the shards that hashing gives.

#pragma once

#include "host/base/deadline.h"
#include "host/client/shard_link.h"
#include "host/protocol/home_messages.h"

namespace hotrow {

class Session;

// Call it for a table that is leaving. It moves the rows, or waits while another client does, and
// returns kSpread unless the home has called the leave off. Throws Timeout if the move stalls.
protocol::Residence spread_table(Session& session, std::uint64_t table, std::uint32_t home,
                                 ShardLink::Timeouts timeouts);

}  // namespace hotrow
