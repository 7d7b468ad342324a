#include "host/client/join_shards.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/server/shard_service.h"
#include "transport/connection.h"
#include "transport/socket/address.h"

namespace hotrow {
namespace {

using transport::Connection;

protocol::Join make_join(const ClientOptions& options) {
  // A shard gives up a little before its client would, so that the error names the missing
  // workers and not the shard that was waiting for them.
  const auto timeout_ms = [margin = std::min(options.timeout / 5, Duration(2000))](Duration wait) {
    return static_cast<std::uint64_t>((wait - margin).count());
  };
  return {.session = unpredictable_bits(),
          .rank = static_cast<std::uint32_t>(options.rank),
          .world_size = static_cast<std::uint32_t>(options.world_size),
          .shard_count = std::max(1U, static_cast<std::uint32_t>(options.servers.size())),
          .rules = rules_of(options),
          .timeout_ms = timeout_ms(options.timeout),
          .generation = options.generation,
          .busy_timeout_ms = timeout_ms(timeouts_of(options).busy),
          .is_trial = options.is_trial,
          .is_reader = options.read_only};
}

}  // namespace

ShardLink::Timeouts timeouts_of(const ClientOptions& options) {
  constexpr int kBusyFactor = 30;
  return {options.timeout,
          options.busy_timeout.value_or(std::min(kBusyFactor * options.timeout, kMaxTimeout))};
}

protocol::JobRules rules_of(const ClientOptions& options) {
  require(options.grads_to_wait >= 1 &&
              std::cmp_less_equal(options.grads_to_wait, protocol::kMaxWorldSize),
          "grads_to_wait must be from 1 to {}, not {}", protocol::kMaxWorldSize,
          options.grads_to_wait);
  require(options.version_tolerance >= 0, "version_tolerance cannot be negative");
  require(options.updates == Updates::kQuorum ||
              (options.grads_to_wait == 1 && options.version_tolerance == 0),
          "grads_to_wait and version_tolerance are only for quorum updates");
  require(options.updates == Updates::kAsync || !options.staleness_modulation,
          "staleness modulation is only for async updates");
  return {options.updates,
          options.reduction,
          options.sharding,
          static_cast<std::uint32_t>(options.grads_to_wait),
          static_cast<std::uint32_t>(options.version_tolerance),
          options.staleness_modulation};
}

ShardLinks join_shards(const Stager& stager, const ClientOptions& options,
                       const std::shared_ptr<ShardService>& local) {
  const ShardLink::Dial dial_local = [local, stager](bool, const Deadline&) {
    return connect_directly(local, stager);
  };
  ShardLinks links;
  if (options.servers.empty()) {
    links.push_back(std::make_shared<ShardLink>("the embedded shard", dial_local,
                                                make_join(options), timeouts_of(options),
                                                options.cancel));
    return links;
  }

  for (const std::string& address : options.servers) transport::Address::check_form(address);
  const std::string local_address = local == nullptr ? "" : options.local_server->address();
  require(local == nullptr || std::ranges::count(options.servers, local_address) != 0,
          "local_server is at {}, which is not among servers", local_address);
  const auto progress = std::make_shared<transport::ProgressThread>(progress_options_for(stager));

  for (protocol::Join join = make_join(options); join.shard < join.shard_count; ++join.shard) {
    const transport::Destination destination{
        options.servers[join.shard],
        fmt::format("server {} at {}", join.shard, options.servers[join.shard]),
        {protocol::kService, transport::token_or_default(options.token)},
        options.cancel};
    ShardLink::Dial dial = [progress, destination](bool first_time, const Deadline& deadline) {
      return first_time ? Connection::open_with_retries(progress, destination, deadline)
                        : Connection::open(progress, destination, deadline);
    };
    if (options.servers[join.shard] == local_address) dial = dial_local;
    links.push_back(std::make_shared<ShardLink>(destination.name, dial, join, timeouts_of(options),
                                                options.cancel));
    require(links.back()->checkpoint_id() == links.front()->checkpoint_id(),
            "{} was not started from the same checkpoint as server 0", destination.name);
  }
  return links;
}

}  // namespace hotrow
