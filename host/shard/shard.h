// A Shard checks messages against its tables and variables and carries them out, knowing nothing of
// who sent them or when. Only a push to tables returns with work still queued on the device.

#pragma once

#include <optional>
#include <span>

#include "host/backend/payload_rows.h"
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

struct ReceivedPull {
  const protocol::Pull* head = nullptr;
  Buffer keys;
  PayloadMemory reply_memory;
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

  // Answers several pulls that insert by one call of the store. A push that then brings the same
  // keys in the same order finds their rows known. Returns nothing if that would take memory from
  // the tables. If it throws, answer() may still succeed with some of them.
  std::optional<std::vector<Message>> pull_together(std::span<const ReceivedPull> pulls);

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
  bool has_scratch_for(std::span<const protocol::TableKeys> tables);
  void require_scratch(std::span<const protocol::TableKeys> tables);
  Message pull(const ReceivedPull& request);
  // These two return the payloads of the replies.
  Buffer read_in_slices(const protocol::Pull& request, const Buffer& keys);
  std::vector<Buffer> look_up(std::span<const ReceivedPull> pulls);

  void change(const protocol::ChangeTable& request);
  std::uint32_t find(const protocol::TableKeys& table) const;
  // Queues moving the payloads to the device. The batch may point into `rows`.
  Batch place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms, PayloadRows& rows);
  void queue_write(protocol::WriteKind kind, const Batch& tables,
                   std::span<const VariableStore::Written> variables, const UpdateTerms& terms);

  Clock::time_point started_ = Clock::now();
  ShardSite site_;
  Stager& stager_;
  TableCatalog tables_;
  VariableStore variables_;
  CheckpointRequests checkpoints_;
};

}  // namespace hotrow
