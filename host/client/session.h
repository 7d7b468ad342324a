#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "host/client/shards.h"
#include "host/client/staged_batch.h"
#include "hotrow/client.h"

namespace hotrow {

// What a Client, its Tables and its Tickets share. Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(ClientOptions options);

  const Device& device() const { return *device_; }
  const std::string& transport() const { return transport_; }

  Table declare(const std::string& name, const TableOptions& options);
  // Throws if the table is another client's.
  const DeclaredTable* resolve(const Table& table) const;

  Ticket lookup(std::span<const Operand> operands, OnMiss on_miss, Stream stream);
  Ticket write(std::span<const Operand> operands, protocol::WriteKind kind, Stream stream);
  // Waits for the ticket and then for the device.
  void complete(Ticket ticket);

  void reserve(const DeclaredTable& table, std::uint64_t rows);
  std::vector<TableStats> stats(const DeclaredTable& table);
  // Passes each chunk of each shard to `visit`, which may use the client.
  void scan(const DeclaredTable& table, bool digest_only,
            const std::function<void(const ScanChunk&)>& visit);

  void synchronize();
  std::vector<std::string> all_gather(const std::string& value);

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
  std::size_t world_size_ = 1;

  // Taken first, by calls that a step may hold up. They wait under this one alone, so reads go on.
  std::mutex turn_mutex_;
  std::mutex mutex_;
  // Guarded by mutex_, as is the device's queue.
  std::shared_ptr<Shards> shards_;
  std::deque<DeclaredTable> tables_;
};

}  // namespace hotrow
