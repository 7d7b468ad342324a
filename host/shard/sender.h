// A Sender is what a shard needs to know of the client behind a request. Its defaults describe an
// embedded client, which is the only one and never goes away.

#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "host/base/deadline.h"
#include "hotrow/types.h"

namespace hotrow {

// Tells apart the jobs that have used a shard. With a world size of 1 each client is one.
using JobId = std::uint64_t;
inline constexpr JobId kNoJob = 0;

struct Sender {
  std::uint64_t connection = 0;
  JobId job = 1;
  // The client counts as stalled after this much silence.
  Duration timeout = kMaxTimeout;
  // Whether any connected client has declared the table or variable with that title.
  std::function<bool(const std::string&)> has_declarer = [](const std::string&) { return true; };
  // Unlike the connection, this stays the same when the client reconnects.
  std::uint64_t session = 0;
  // The rules of the shard's job, as protocol::OpenedTable has them.
  Sharding sharding = Sharding::kHash;
  bool allows_homes = false;
};

}  // namespace hotrow
