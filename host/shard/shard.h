// A Shard checks messages against its tables and variables and carries them out, knowing nothing of
// who sent them or when. Only a push to tables returns with work still queued on the device.

#pragma once

#include <optional>
#include <span>

#include "host/base/message.h"
#include "host/protocol/messages.h"
#include "host/shard/checkpoints/checkpoint_requests.h"
#include "host/shard/tables/table_alterations.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/tables/table_requests.h"
#include "host/shard/variables/variable_store.h"

namespace hotrow {

class Shard {
 public:
  Shard(Stager& stager, MemoryLimits limits, ShardSite site = {})
      : site_(std::move(site)),
        stager_(stager),
        tables_(stager.device(), limits, site_.count),
        requests_(stager, tables_),
        directory_(site_.count),
        whole_tables_(tables_, stager.device(), site_.index, site_.count),
        variables_(stager, tables_.enforcer(), site_.storage),
        checkpoints_(contents()) {}

  const ShardSite& site() const { return site_; }
  ShardContents contents() {
    return {site_, stager_.device(), tables_, directory_, whole_tables_, variables_};
  }
  TableCatalog& tables() { return tables_; }
  TableAlterations& alterations() { return alterations_; }
  WholeTables& whole_tables() { return whole_tables_; }
  VariableStore& variables() { return variables_; }
  CheckpointRequests& checkpoints() { return checkpoints_; }
  std::uint64_t version() const { return tables_.version(); }
  bool is_empty();
  // Leaves the job and the activity for the server to fill in.
  protocol::ShardStatus status();

  // Answers any request but a write and those about the job.
  Message answer(const protocol::Request& request, const Buffer& payload,
                 const PayloadMemory& reply_memory, const Sender& sender = {});

  // Answers several pulls that insert, as TableRequests::pull_together does. If it throws, answer()
  // may still succeed with some of them.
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
  Message pull(const ReceivedPull& request);
  // Returns nothing unless the request only looks at tables, and is no pull.
  std::optional<Message> look_at_tables(const protocol::Request& request, const Sender& sender);
  // Returns nothing unless the request is about the homes of tables.
  std::optional<Message> answer_about_homes(const protocol::Request& request, const Buffer& payload,
                                            const Sender& sender);
  void change(const protocol::ChangeTable& request);
  bool alter(const protocol::AlterTable& request, const Sender& sender);
  void queue_write(protocol::WriteKind kind, const Batch& tables,
                   std::span<const VariableStore::Written> variables, const UpdateTerms& terms);

  Clock::time_point started_ = Clock::now();
  ShardSite site_;
  Stager& stager_;
  TableCatalog tables_;
  TableRequests requests_;
  TableAlterations alterations_{tables_};
  HomeDirectory directory_;
  WholeTables whole_tables_;
  VariableStore variables_;
  CheckpointRequests checkpoints_;
};

}  // namespace hotrow
