// A Server serves one shard from threads of its own, from construction to destruction.

#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "hotrow/types.h"

namespace hotrow {

class ShardService;

struct ServerOptions {
  // "host:port"; port 0 picks a free one. An address off loopback needs a token.
  std::string listen = "127.0.0.1:0";
  int shard = 0;
  int shard_count = 1;
  // "auto", "cpu", "cuda" or "cuda:N".
  std::string device = "auto";
  // Threads of the CPU back end; 0 for one per core, up to 8.
  int threads = 0;
  // Bytes that indexes, rows, optimizer state and scratch may take; 0 for all that the device has.
  // A call whose scratch does not fit takes memory from the tables that evict. A read is served in
  // slices instead, and is refused if its reply is larger than the budget.
  std::size_t memory = 0;
  // Bytes of pinned host memory for the rows that do not fit in `memory`, which must be set too. On
  // the CPU the two simply add up. Tables get the GPU's memory in the order that they grow, and pin
  // at most 1 GiB ahead of their rows. Rows move to the host to make room for scratch and
  // variables, and are evicted only if the host tier is full too.
  std::size_t host_memory = 0;
  // The job's secret; if empty, $HOTROW_TOKEN or the contents of $HOTROW_TOKEN_FILE.
  std::string token{};
  // Checkpoints are read and written only below this folder, which all of a job's servers must
  // share. Without one, clients can neither save nor restore.
  std::string data_dir{};
  // A checkpoint or series to load before serving. It does not fall back to an earlier checkpoint,
  // and must be below any `data_dir`. Clients refuse servers that were started from different ones.
  std::string restore{};
  // The job's sharding, by which `restore` picks this shard's rows. The default is the saved one.
  std::optional<Sharding> sharding{};
  // A series of checkpoints, which need not exist yet. The server is then a read-only copy of the
  // newest one's weights, and takes in each new one while it serves.
  std::string follow{};
  // True loads a full checkpoint beside the tables that are being served, and then changes to all
  // of it at once. That takes twice the memory, but never mixes the rows of two models.
  bool swaps_full_checkpoints = false;
};

class Server {
 public:
  explicit Server(const ServerOptions& options = {});
  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;
  ~Server();

  // Returns "host:port", with the port that was picked.
  std::string address() const;
  // Returns "cpu" or "cuda:N".
  std::string device() const;

  // Waits until no client is connected, so that a worker that has finished can keep its shard up
  // for the others. Throws Timeout if clients stay connected but send nothing for `patience`.
  void wait_until_unused(std::chrono::milliseconds patience) const;

  // Stops serving. If the shard has a data_dir and was written to since the last checkpoint, it
  // then writes its share of the series "unsaved" there, which `restore` opens once every shard
  // has. Destruction alone discards the rows.
  void save_and_stop() const;

 private:
  friend std::shared_ptr<ShardService> service_of(const Server& server);

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace hotrow
