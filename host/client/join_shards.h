#pragma once

#include <memory>
#include <vector>

#include "host/backend/stager.h"
#include "host/client/shard_link.h"
#include "hotrow/client.h"
#include "hotrow/server.h"

namespace hotrow {

// Connects to each of options.servers and joins its job. `local` is as for
// connect_to_shards. Replies land in the stager's buffers.
std::vector<std::unique_ptr<ShardLink>> join_shards(const Device& device, const Stager& stager,
                                                    const ClientOptions& options,
                                                    const std::shared_ptr<ShardService>& local);

}  // namespace hotrow
