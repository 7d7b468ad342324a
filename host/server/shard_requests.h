#pragma once

#include <span>

#include "host/core/message.h"
#include "host/core/stager.h"
#include "host/protocol/messages.h"
#include "host/server/shard.h"
#include "host/server/variable_requests.h"

namespace hotrow {

struct ReceivedWrite {
  protocol::Write head;
  Buffer payload;
};

// Checks messages against a shard's tables and variables and carries them out, knowing nothing of
// who sent them or when. Each call returns with the device idle.
class ShardRequests {
 public:
  ShardRequests(Device& device, Stager& stager, std::size_t memory_limit)
      : stager_(stager),
        shard_(device, memory_limit),
        variables_(stager, shard_.store().budget()) {}

  std::uint64_t version() const { return shard_.version(); }
  // Any request but a write and those about the job.
  Message answer(const protocol::Request& request, const Buffer& payload, bool reply_may_be_on_gpu);

  // Throws InvalidArgument for a write that apply() could not carry out.
  void check(const ReceivedWrite& write) const;
  // Applies checked writes of one kind as one. A key's gradients are added in their order.
  void apply(std::span<const ReceivedWrite> writes, const UpdateTerms& terms);

 private:
  Message pull(const protocol::Pull& request, const Buffer& keys, bool reply_may_be_on_gpu);
  Message scan(const protocol::Scan& request);
  std::uint32_t find(const protocol::TableKeys& table) const;
  // Queues moving the payloads to the device. The batch points into `rows`.
  Batch place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms,
              std::vector<Buffer>& rows);

  Stager& stager_;
  Shard shard_;
  VariableRequests variables_;
};

}  // namespace hotrow
