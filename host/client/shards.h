// Shards is how a client's data reaches all the shards of a job, whether embedded or remote.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/backend/stager.h"
#include "host/client/call.h"
#include "host/shard/tables/table_catalog.h"
#include "hotrow/client.h"

namespace hotrow {

// One shard's part of a write to variables. The payload is complete, in the device's memory.
struct VariableWrite {
  std::vector<protocol::PartRows> parts;
  Buffer payload;
};

// Any request but a lookup or a write. Its payload is in host memory.
struct ControlRequest {
  protocol::Request head;
  Buffer payload{};
};

// The caller must not make two calls at once, except as noted. Batches name tables by the numbers
// that declare() or open() returned.
class Shards {
 public:
  virtual ~Shards() = default;

  virtual std::uint32_t count() const = 0;
  virtual std::string transport() const = 0;
  virtual Traffic traffic() const = 0;
  virtual std::uint32_t declare(const protocol::Declare& request) = 0;
  // Returns the table with its number.
  virtual std::pair<protocol::OpenedTable, std::uint32_t> open(const std::string& name) = 0;

  // Does any waiting for other workers, and so may run beside the other calls. It must come before
  // each write and each lookup that inserts, with none of those in between.
  virtual void wait_for_turn(bool to_write) = 0;
  // Returns null if all of the lookup's work has been queued.
  virtual std::shared_ptr<Call> lookup(Batch batch, OnMiss on_miss) = 0;
  // Routes a pull, which the next push takes along unless the call has been destroyed by then.
  virtual std::shared_ptr<Call> pull_ahead(Batch batch) = 0;
  // As Client::prepare_replay. The batch need not point to its keys.
  virtual bool prepare_replay(const Batch& /*batch*/) { return false; }
  // These two take one element for each shard. A write that is applied at once sets `result` and
  // returns null.
  virtual std::shared_ptr<Call> write(Batch batch, protocol::WriteKind kind,
                                      std::vector<VariableWrite> variables, PushResult& result) = 0;
  virtual std::shared_ptr<Call> ask(std::vector<std::optional<ControlRequest>> requests) = 0;

  // As Client::note_gradients_ready. It may run beside the other calls.
  virtual void note_gradients_ready() {}
  // Notes what a pull has seen, for the pushes that follow. Row pulls do so by themselves.
  virtual void saw_version(std::uint32_t shard, Pulled what, std::uint64_t version) = 0;
  virtual std::uint64_t version() const = 0;

  // Waits for the device.
  virtual void synchronize() = 0;
  // Waits for the device as the client closes, and throws the error of its last write.
  virtual void finish() = 0;
};

inline constexpr const char* kEmbedded = "embedded";

// Makes one shard that runs on the caller's thread, straight on the caller's memory. Its transport
// is kEmbedded. Both functions copy the stager, and the copy shares its memory.
std::unique_ptr<Shards> make_embedded_shard(const Stager& stager, MemoryLimits limits);
std::unique_ptr<Shards> make_remote_shards(const Stager& stager, ShardLinks links,
                                           const ClientOptions& options);

}  // namespace hotrow
