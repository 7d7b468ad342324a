#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "hotrow/attachment.h"
#include "hotrow/error.h"

namespace hotrow {

// Whatever else is needed to go on training, as UTF-8 text: up to 16 MiB in all.
using Metadata = std::map<std::string, std::string>;

struct CheckpointInfo {
  std::string path;
  // SaveOptions::step, or else the shards' version.
  std::uint64_t step = 0;
  // The folder beside this one that it builds on. Empty unless it is incremental.
  std::string parent;
  // Of its own parts.
  std::uint64_t bytes = 0;
  Metadata metadata;
};

// Called several times a second while shards work. It may throw to give up, and may use the client
// only for barrier and all_gather.
using Progress = std::function<void()>;

struct SaveOptions {
  // Makes the path a series, and saves in its folder "step-N".
  std::optional<std::uint64_t> step{};
  // For a series: how many of the newest checkpoints stay, with their parents. 0 keeps all.
  std::uint32_t keep = 0;
  // How many incremental checkpoints may follow a full one. To tell what has changed, shards then
  // keep 16 bytes of host memory for each row.
  std::uint32_t increments = 0;
  Metadata metadata{};
  Progress progress{};
  // Their memory is needed only until the call returns.
  std::map<std::string, AttachmentView> attachments{};
};

struct RestoreOptions {
  // False loads only weights. Optimizers then start afresh, and need not be those that were saved.
  bool optimizer_state = true;
  // False leaves the shards' version, which schedules count by, as it is.
  bool version = true;
  // Sees the checkpoint before anything changes, and throws to refuse it. After a DataLoss, resume
  // tries the one before. It is limited as Progress is, but may also call read_checkpoint.
  std::function<void(const CheckpointInfo&)> check{};
  Progress progress{};
  // For a job that will save in this series: locks it now, and not at the first save, so that a
  // second copy of the job is refused before it has trained.
  bool claim = false;
};

struct ReadOptions {
  // Whether to read the variables' values too.
  bool variables = false;
  Progress progress{};
};

struct CheckpointContents {
  CheckpointInfo info;
  // Tells it from any other checkpoint that has been at its path.
  std::uint64_t id = 0;
  std::map<std::string, Attachment> attachments{};
  std::map<std::string, Attachment> variables{};
};

// A checkpoint on its way from the page cache to the disk. It gets there even if this is dropped.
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
