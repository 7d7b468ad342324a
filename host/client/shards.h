#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/base/message.h"
#include "host/shard/tables/table_catalog.h"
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

// A gradient is as old as the last pull of its kind, however recent other pulls are.
enum class Pulled : std::uint8_t { kTableRows, kVariableRows, kWholeVariables };
inline constexpr std::array kAllPulled = {Pulled::kTableRows, Pulled::kVariableRows,
                                          Pulled::kWholeVariables};

// One shard's part of a write to variables. The payload is complete, in the device's memory.
struct VariableWrite {
  std::vector<protocol::PartRows> parts;
  Buffer payload;
};

// A request about variables alone, or checkpoints. Its payload is in host memory.
struct ControlRequest {
  protocol::Request head;
  Buffer payload{};
};

// Throws InvalidArgument if the options contradict each other.
protocol::JobRules rules_of(const ClientOptions& options);

// All the shards of a job, as one client reaches them. The caller keeps calls apart, except as
// noted. Batches name tables by the numbers that declare() returned.
class Shards {
 public:
  virtual ~Shards() = default;

  virtual std::uint32_t count() const = 0;
  virtual std::string transport() const = 0;

  virtual std::uint32_t declare(const protocol::Declare& request) = 0;
  virtual Completion lookup(Batch batch, OnMiss on_miss) = 0;
  // These take and give one element for each shard. Results are set by the time of the completion.
  virtual Completion write(Batch batch, protocol::WriteKind kind,
                           std::vector<VariableWrite> variables,
                           std::shared_ptr<PushResult> result) = 0;
  virtual Completion ask(std::vector<std::optional<ControlRequest>> requests,
                         std::shared_ptr<std::vector<Message>> replies) = 0;
  // Notes what a pull has seen, for the pushes that follow. Row pulls do so by themselves.
  virtual void saw_version(std::uint32_t shard, Pulled what, std::uint64_t version) = 0;
  virtual std::uint64_t version() const = 0;
  virtual std::uint64_t align(std::uint64_t latest) = 0;
  virtual Traffic traffic() const = 0;
  virtual void reserve(std::uint32_t table, std::uint64_t rows) = 0;
  // One for each shard.
  virtual std::vector<TableStats> stats(std::uint32_t table) = 0;
  virtual ScanChunk scan(std::uint32_t table, std::uint32_t shard, std::uint64_t cursor,
                         bool digest_only) = 0;
  virtual void synchronize() = 0;
  virtual void pause(bool is_on) = 0;
  virtual void leave() = 0;

  // These two, and pause, may run beside the other calls. The first must come before each write,
  // and each lookup that inserts, with none of those in between: it does any waiting for other
  // workers.
  virtual void wait_for_turn(bool to_write) = 0;
  virtual std::vector<std::string> all_gather(const std::string& value, bool in_step) = 0;
};

inline constexpr const char* kEmbedded = "embedded";

// One shard, run on the caller's thread and straight on the caller's memory. Its transport is
// kEmbedded.
std::unique_ptr<Shards> make_embedded_shard(Device& device, MemoryLimits limits);

// `local` is the service of options.local_server, if any. With no `options.servers`, it is the one
// shard.
std::unique_ptr<Shards> connect_to_shards(Device& device, const ClientOptions& options,
                                          const std::shared_ptr<ShardService>& local);

}  // namespace hotrow
