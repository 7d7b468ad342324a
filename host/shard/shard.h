// A Shard checks messages against its tables and variables and carries them out, knowing nothing of
// who sent them or when. Each call returns with the device idle.

#pragma once

#include <span>

#include "host/backend/stager.h"
#include "host/base/message.h"
#include "host/protocol/messages.h"
#include "host/shard/checkpoints/checkpoint_requests.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/variables/variable_store.h"

namespace hotrow {

struct ReceivedWrite {
  protocol::Write head;
  Buffer payload;
};

class Shard {
 public:
  Shard(Stager& stager, MemoryLimits limits, ShardSite site = {})
      : site_(std::move(site)),
        stager_(stager),
        tables_(stager.device(), limits, site_.count),
        variables_(stager, tables_.enforcer(), site_.storage),
        checkpoints_({site_, stager.device(), tables_, variables_}) {}

  const ShardSite& site() const { return site_; }
  TableCatalog& tables() { return tables_; }
  VariableStore& variables() { return variables_; }
  CheckpointRequests& checkpoints() { return checkpoints_; }
  std::uint64_t version() const { return tables_.version(); }
  bool is_empty();
  // Leaves the job and the activity for the server to fill in.
  protocol::ShardStatus status();

  // Answers any request but a write and those about the job.
  Message answer(const protocol::Request& request, const Buffer& payload,
                 const PayloadMemory& reply_memory, const Sender& sender = {});

  // Throws InvalidArgument for a write that apply() could not carry out.
  void check(const ReceivedWrite& write) const;
  // Applies checked writes of one kind together. A key's gradients are added in the writes' order.
  void apply(std::span<const ReceivedWrite> writes, const UpdateTerms& terms);
  // Does the same for rows that are on the device already. It changes both the tables and the
  // variables, or neither.
  void apply(protocol::WriteKind kind, const Batch& tables,
             std::span<const VariableStore::Written> variables, const UpdateTerms& terms);

 private:
  Batch counts_only(std::span<const protocol::TableKeys> tables) const;
  void require_scratch(std::span<const protocol::TableKeys> tables);
  Message pull(const protocol::Pull& request, const Buffer& keys,
               const PayloadMemory& reply_memory);
  // These two return the reply's payload.
  Buffer read_in_slices(const protocol::Pull& request, const Buffer& keys);
  Buffer look_up(const protocol::Pull& request, const Buffer& keys,
                 const PayloadMemory& reply_memory);

  void change(const protocol::ChangeTable& request);
  std::uint32_t find(const protocol::TableKeys& table) const;
  // Queues moving the payloads to the device. The batch points into `rows`.
  Batch place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms,
              std::vector<Buffer>& rows);

  Clock::time_point started_ = Clock::now();
  ShardSite site_;
  Stager& stager_;
  TableCatalog tables_;
  VariableStore variables_;
  CheckpointRequests checkpoints_;
};

}  // namespace hotrow
