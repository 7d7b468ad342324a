#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "host/server/shard.h"
#include "hotrow/client.h"
#include "hotrow/server.h"

namespace hotrow {

// What remains of an operation that has started. Either part may be empty.
struct Completion {
  // Waits for the shards. Needs no lock, so other threads can use the client meanwhile.
  std::function<void()> await{};
  // Then queues the last of the device's work.
  std::function<void()> finish{};
};

// All the shards of a job, as one client reaches them. The caller keeps calls apart, except as
// noted. Batches name tables by the numbers that declare() returned.
class Shards {
 public:
  virtual ~Shards() = default;

  virtual std::uint32_t count() const = 0;
  virtual std::string transport() const = 0;

  virtual std::uint32_t declare(const TableSpec& spec) = 0;
  virtual Completion lookup(Batch batch, OnMiss on_miss) = 0;
  virtual Completion write(Batch batch, protocol::WriteKind kind) = 0;
  virtual void reserve(std::uint32_t table, std::uint64_t rows) = 0;
  // One for each shard.
  virtual std::vector<TableStats> stats(std::uint32_t table) = 0;
  virtual ScanChunk scan(std::uint32_t table, std::uint32_t shard, std::uint64_t cursor,
                         bool digest_only) = 0;
  virtual void synchronize() = 0;
  virtual void leave() = 0;

  // These two may run beside the other calls. The first must come before each write, and each
  // lookup that inserts, with none of those in between: it does any waiting for other workers.
  virtual void wait_for_turn(bool to_write) = 0;
  virtual std::vector<std::string> all_gather(const std::string& value) = 0;
};

inline constexpr const char* kEmbedded = "embedded";

// One shard, run on the caller's thread and straight on the caller's memory. Its transport is
// kEmbedded.
std::unique_ptr<Shards> make_embedded_shard(Device& device);

// `local` is the service of options.local_server, if any. With no `options.servers`, it is the one
// shard.
std::unique_ptr<Shards> connect_to_shards(Device& device, const ClientOptions& options,
                                          const std::shared_ptr<ShardService>& local);

}  // namespace hotrow
