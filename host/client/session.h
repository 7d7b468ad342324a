// A Session is the state that a Client, its Tables and its Tickets share. It is thread-safe.

#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "host/client/checkpointer.h"
#include "host/client/homes/table_homes.h"
#include "host/client/job_control.h"
#include "host/client/routing/staged_batch.h"
#include "host/client/shards.h"
#include "host/client/variables/variable_payloads.h"
#include "hotrow/client.h"

namespace hotrow {

class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(ClientOptions options);

  const Device& device() const { return *device_; }
  const std::string& transport() const { return transport_; }

  int rank() const { return rank_; }
  int world_size() const { return world_size_; }
  std::uint32_t shard_count() const { return shard_count_; }
  Sharding sharding() const { return sharding_; }
  Placement placement() const { return placement_; }
  std::uint64_t version();
  std::uint64_t align(std::uint64_t latest);
  Traffic traffic();

  bool is_read_only() const { return is_read_only_; }

  Table declare(const std::string& name, const TableOptions& options);
  Table open(const std::string& name);
  // Handles to that table throw, until it is declared or opened again.
  void unbind(const std::string& name) {
    const Lock lock(mutex_);
    unbind_locked(name);
  }
  // Throws if the table is another client's.
  const DeclaredTable* resolve(const Table& table) const;
  const DeclaredVariable* resolve(const Variable& variable) const;

  Ticket lookup(std::span<const Operand> operands, OnMiss on_miss, Stream stream);
  Ticket pull_ahead(std::span<const Operand> operands, Stream stream);
  bool prepare_replay(std::span<const Operand> operands, Stream stream);
  Ticket write(std::span<const Operand> operands, protocol::WriteKind kind, Stream stream,
               std::span<const VariableOperand> variables = {},
               const std::shared_ptr<PushResult>& result = std::make_shared<PushResult>());
  // Returns the number of parts that were sent.
  std::size_t read_variables(std::span<const VariableOperand> operands, bool waits_for_step,
                             Stream stream);
  Message ask(std::uint32_t shard, ControlRequest request);
  // These send each shard its own request, or all the same one, and then release `turn` if held.
  std::vector<Message> ask_all(std::vector<std::optional<ControlRequest>> requests,
                               InterruptibleLock turn = {});
  std::vector<Message> broadcast(const protocol::Request& request, InterruptibleLock turn = {}) {
    return ask_all({shard_count_, ControlRequest{request}}, std::move(turn));
  }
  // Broadcasts the request, and decodes each reply's head.
  template <class Answer>
  std::vector<Answer> ask_every_shard(const protocol::Request& request) {
    std::vector<Answer> answers;
    for (const Message& reply : broadcast(request))
      answers.push_back(protocol::decode<Answer>(reply.head));
    return answers;
  }

  TableHomes& homes() { return homes_; }
  // Returns the values end to end, once the work on that stream has written them.
  template <class T>
  std::vector<T> download(std::span<const std::span<const T>> lists, Stream stream) {
    require_can_wait(stream);
    const Lock lock(mutex_);
    device_->run_after(stream);
    std::vector<T> all;
    for (const std::span<const T> values : lists) {
      all.resize(all.size() + values.size());
      device_->copy(std::span(all).last(values.size()).data(), values.data(), values.size_bytes());
      device_->synchronize();
    }
    return all;
  }

  Checkpointer& checkpointer() { return checkpointer_; }
  // Waits for this client's last write, and keeps its threads from pulling or writing.
  InterruptibleLock hold_steps();
  // Records the shard's version as if everything had just been pulled from it.
  void saw_version(std::uint32_t shard, std::uint64_t version);

  // Throws if the stream is being captured.
  void require_can_wait(Stream stream) const;
  // Starts a call, and waits for its ticket and then for the device.
  void complete(Stream stream, const std::function<Ticket()>& start_call);

  void synchronize();
  // Only a client with servers may call it, and while it has the turn.
  KeptLeases keep_leases() { return share_job()->keep_leases(); }
  std::vector<std::string> all_gather(const std::string& value, bool in_step);
  void wait_for_step();
  void note_gradients_ready() { share_shards()->note_gradients_ready(); }
  void pause(bool is_on);

  // Without `leave`, the other workers see this one as failed and not as finished.
  void close(bool leave);

 private:
  struct TicketState;
  struct RefusableLookup {
    std::weak_ptr<TicketState> state;
    OnMiss on_miss;
  };
  using Send = std::function<std::shared_ptr<Call>(Shards&, Batch)>;

  // Returns what handles to the table point to. Those of its other dims stop working.
  const DeclaredTable* bind(TableSpec spec, std::uint32_t number) HOTROW_REQUIRES(mutex_);
  void unbind_locked(const std::string& name) HOTROW_REQUIRES(mutex_);
  void require_writable() const;
  void check_capturable(std::span<const Operand> operands) const;

  // Places the operands where the device can use them, and gives them to `send`.
  std::shared_ptr<TicketState> start(std::span<const Operand> operands,
                                     const std::vector<std::uint32_t>& homes, RowUse use,
                                     Stream stream, const Send& send) HOTROW_REQUIRES(mutex_);
  // Waits for the replies, and makes the lookup again if a home has refused it.
  void await_outcome(TicketState& lookup, OnMiss on_miss);
  // A write calls it, since a lookup that is made again must not see a write that came after it.
  void await_refusable_lookups();
  void finish_lookup(TicketState& lookup, OnMiss on_miss, TableHomes::Moment sent);
  void finish_pull_ahead(TicketState& pull, TableHomes::Moment sent);
  // Locks turn_mutex_, and then waits as Shards::wait_for_turn does.
  InterruptibleLock take_turn(bool to_write);
  // These throw once the client is closed. The last two are for waits that must not hold mutex_.
  const std::shared_ptr<Shards>& shards() const HOTROW_REQUIRES(mutex_);
  std::shared_ptr<Shards> share_shards();
  std::shared_ptr<JobControl> share_job();

  std::unique_ptr<Device> device_;
  BufferPool span_pool_;
  std::string transport_;
  int rank_ = 0;
  int world_size_ = 1;
  std::uint32_t shard_count_ = 1;
  Sharding sharding_;
  Placement placement_;
  bool is_read_only_;
  bool uses_staleness_;

  // Calls that a step may hold up take this first, and wait under it alone so that reads go on.
  InterruptibleMutex turn_mutex_;
  // Whoever queues work on the device holds this one.
  InterruptibleMutex mutex_;
  std::shared_ptr<Shards> shards_ HOTROW_GUARDED_BY(mutex_);
  // This is null in a client that sends no messages.
  std::shared_ptr<JobControl> job_ HOTROW_GUARDED_BY(mutex_);
  // The keys are the name and the dim. Entries stay, since handles point to them.
  std::map<std::pair<std::string, std::uint32_t>, DeclaredTable> tables_ HOTROW_GUARDED_BY(mutex_);
  Stager variable_stager_ HOTROW_GUARDED_BY(mutex_){*device_};
  std::vector<RefusableLookup> refusable_ HOTROW_GUARDED_BY(mutex_);
  TableHomes homes_{*this};
  Checkpointer checkpointer_;
};

}  // namespace hotrow
