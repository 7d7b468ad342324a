#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "host/client/checkpointer.h"
#include "host/client/shards.h"
#include "host/client/staged_batch.h"
#include "host/client/variable_payloads.h"
#include "hotrow/client.h"

namespace hotrow {

// What a Client, its Tables and its Tickets share. Thread-safe.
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

  Table declare(const std::string& name, const TableOptions& options);
  // Throws if the table is another client's.
  const DeclaredTable* resolve(const Table& table) const;
  const DeclaredVariable* resolve(const Variable& variable) const;

  Ticket lookup(std::span<const Operand> operands, OnMiss on_miss, Stream stream);
  Ticket write(std::span<const Operand> operands, protocol::WriteKind kind, Stream stream,
               std::span<const VariableOperand> variables = {},
               const std::shared_ptr<PushResult>& result = std::make_shared<PushResult>());
  // Returns the number of parts that were sent.
  std::size_t read_variables(std::span<const VariableOperand> operands, bool waits_for_step,
                             Stream stream);
  Message ask(std::uint32_t shard, ControlRequest request);
  // Gives up `turn`, if it is held, once they are sent.
  std::vector<Message> ask_all(std::vector<std::optional<ControlRequest>> requests,
                               InterruptibleLock turn = {});

  Checkpointer& checkpointer() { return checkpointer_; }
  // Waits for this client's last write, and keeps its threads from pulling or writing.
  InterruptibleLock hold_steps();
  // As if everything had just been pulled from that shard.
  void saw_version(std::uint32_t shard, std::uint64_t version);

  // Throws if the stream is being captured.
  void require_can_wait(Stream stream) const;
  // Starts a call, and waits for its ticket and then for the device.
  void complete(Stream stream, const std::function<Ticket()>& start_call);

  void reserve(const DeclaredTable& table, std::uint64_t rows);
  std::vector<TableStats> stats(const DeclaredTable& table);
  // The next chunk, which may be empty, or nothing at the end.
  std::optional<ScanChunk> scan(const DeclaredTable& table, ScanPosition& position,
                                bool digest_only);

  void synchronize();
  std::vector<std::string> all_gather(const std::string& value, bool in_step);
  void wait_for_step();
  void pause(bool is_on);

  // Without `leave`, the other workers see this one as failed and not as finished.
  void close(bool leave);

 private:
  struct Operation;

  void check_capturable(std::span<const Operand> operands) const;

  Ticket start(std::span<const Operand> operands, RowUse use, Stream stream,
               const std::function<Completion(Shards&, Batch)>& begin);
  // Needs mutex_. Throws once closed.
  const std::shared_ptr<Shards>& shards() const;
  // For a wait that must not hold mutex_.
  std::shared_ptr<Shards> share_shards();

  std::unique_ptr<Device> device_;
  BufferPool span_pool_;
  std::string transport_;
  int rank_ = 0;
  int world_size_ = 1;
  std::uint32_t shard_count_ = 1;
  Sharding sharding_;
  Placement placement_;
  bool heeds_age_;

  // Taken first, by calls that a step may hold up. They wait under this one alone, so reads go on.
  InterruptibleMutex turn_mutex_;
  InterruptibleMutex mutex_;
  // Guarded by mutex_, as is the device's queue.
  std::shared_ptr<Shards> shards_;
  std::map<std::string, DeclaredTable> tables_;
  Stager variable_stager_{*device_};

  Checkpointer checkpointer_;
};

}  // namespace hotrow
