// A client joins a job by opening a ShardLink to each of the job's shards.

#pragma once

#include <memory>

#include "host/backend/stager.h"
#include "host/client/shard_link.h"
#include "hotrow/client.h"
#include "hotrow/server.h"

namespace hotrow {

// Throws InvalidArgument if the options contradict each other.
protocol::JobRules rules_of(const ClientOptions& options);
ShardLink::Timeouts timeouts_of(const ClientOptions& options);

// `local` is the service of options.local_server, if any, and with no servers it is the one shard.
// The links use the stager's memory.
ShardLinks join_shards(const Stager& stager, const ClientOptions& options,
                       const std::shared_ptr<ShardService>& local);

}  // namespace hotrow
