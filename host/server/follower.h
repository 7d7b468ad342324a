// A Follower keeps a shard at the newest whole checkpoint of a series. Its own thread watches the
// folder and reads the files, and the shard's thread only takes the rows in, between requests.

#pragma once

#include <future>
#include <thread>

#include "host/checkpoint/checkpoint.h"
#include "host/server/followed.h"
#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

class Follower {
 public:
  // Has the shard's thread call `step` until that returns false, and returns then. It rethrows
  // what `step` throws.
  using RunSteps = std::function<void(std::function<bool()> step)>;

  // Returns once it has loaded what the series holds, or found that it cannot. The shard's thread
  // must run for as long as the follower exists.
  Follower(ShardContents shard, checkpoint::Storage storage, Followed& followed,
           bool swaps_full_checkpoints, RunSteps run_steps);

 private:
  // A checkpoint in the series, which is taken for another if its manifest is written again.
  struct Listed {
    checkpoint::Path path;
    Followed::Time committed;

    bool operator==(const Listed&) const = default;
  };
  struct Link {
    checkpoint::ChainEntry entry;
    Followed::Time committed;
  };
  struct Served {
    Listed listed;
    std::uint64_t id = 0;
    std::uint64_t step = 0;
    // The inode of the series' folder at the time.
    std::uint64_t series = 0;
  };

  void watch(const std::stop_token& stop);
  // Returns up to that many checkpoints that are newer than the served one, the newest first.
  std::vector<Listed> list_newer(std::size_t most) const;
  // Goes as far as it can, and returns what kept it from the newest, or "".
  std::string catch_up();
  // Returns the links that lead from what is served to that checkpoint, in order.
  std::vector<Link> links_to(const Listed& wanted) const;
  void apply(const Link& next);
  void note_served(const Link& link);
  void require_not_stopped() const;

  ShardContents shard_;
  checkpoint::Storage storage_;
  Followed& followed_;
  bool swaps_full_checkpoints_;
  RunSteps run_steps_;
  BufferPool pool_;
  std::optional<Served> served_;
  // The id of a checkpoint that only some of the served rows have been taken from.
  std::optional<std::uint64_t> begun_;
  std::stop_token stop_;
  std::promise<void> has_tried_;
  std::jthread thread_;
};

}  // namespace hotrow
