// These are the options and results of Client::save and restore. See docs/checkpoints.md.

#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hotrow/attachment.h"
#include "hotrow/error.h"

namespace hotrow {

// Metadata holds whatever else you need to go on training, as up to 16 MiB of UTF-8 text in all.
using Metadata = std::map<std::string, std::string>;

struct CheckpointInfo {
  std::string path;
  // The SaveOptions::step that it was saved with, or else the shards' version.
  std::uint64_t step = 0;
  // The sibling folder that an incremental checkpoint builds on. It is empty for a full one.
  std::string parent;
  // The size of this checkpoint's own parts, without those of its parent.
  std::uint64_t bytes = 0;
  Metadata metadata;
  // The id tells this checkpoint from any other that has been at the same path.
  std::uint64_t id = 0;
};

// This callback runs several times a second while the shards work. It may throw to give up, and may
// use the client only for barrier and all_gather.
using Progress = std::function<void()>;

struct SaveOptions {
  // With a step, the path is a series of checkpoints, and this one goes in its folder "step-N".
  std::optional<std::uint64_t> step{};
  // How many of a series' newest checkpoints are kept, with their parents. 0 keeps all.
  std::uint32_t keep = 0;
  // How many incremental checkpoints may follow a full one. Unless it is 0, shards note which rows
  // change from this save on.
  std::uint32_t increments = 0;
  Metadata metadata{};
  Progress progress{};
  // Only frameworks need these. Their memory must last only until the call returns. They are arrays
  // of the caller's, which take none of the shards' memory. Client::read_checkpoint returns them.
  std::map<std::string, AttachmentView> attachments{};
};

struct RestoreOptions {
  // False loads only weights. Optimizers then start afresh, and need not be those that were saved.
  // Declare the tables first, or they are in memory twice for a moment.
  bool optimizer_state = true;
  // False keeps the shards' current version, from which schedules compute their rates.
  bool version = true;
  // This runs before anything changes, and throws to refuse the checkpoint. If it throws DataLoss,
  // resume tries the one before. It may use the client as Progress may, and for read_checkpoint.
  std::function<void(const CheckpointInfo&)> check{};
  Progress progress{};
  // True locks the series now, and not at the job's first save in it, so that a second copy of the
  // job is refused before it has trained.
  bool claim = false;
  // Only restore takes these two. It loads just the tables so named, and by default all. Variables
  // and the version come along unless some tables are named, so an empty list loads only those.
  std::optional<std::vector<std::string>> tables{};
  std::optional<bool> variables{};
};

// This struct and the next are for Client::read_checkpoint, which only frameworks need.
struct ReadOptions {
  // Whether to read the variables' values too.
  bool variables = false;
  Progress progress{};
};

struct CheckpointContents {
  CheckpointInfo info;
  std::map<std::string, Attachment> attachments{};
  std::map<std::string, Attachment> variables{};
  // The dim of each table, by its name.
  std::map<std::string, int> tables{};
};

// A SaveTicket follows a checkpoint from the page cache to the disk. Dropping it cancels nothing.
class SaveTicket {
 public:
  bool is_done() const;
  // Returns once the checkpoint is whole on the disk, or throws why it never will be.
  CheckpointInfo wait() const;

 private:
  friend class Checkpointer;
  using Outcome = std::variant<CheckpointInfo, Error>;
  explicit SaveTicket(std::shared_future<Outcome> outcome) : outcome_(std::move(outcome)) {}

  std::shared_future<Outcome> outcome_;
};

}  // namespace hotrow
