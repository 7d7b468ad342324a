// A PartWriter packs what one shard saves into parts. One thread writes a part while the next is
// filled, and another syncs it, so the caller never waits for the disk.

#pragma once

#include <map>

#include "host/checkpoint/files.h"
#include "host/checkpoint/manifest.h"
#include "host/checkpoint/task_queue.h"

namespace hotrow::checkpoint {

class PartWriter {
 public:
  // `manifest` must outlive the writer, and list each table and variable before it is added.
  PartWriter(Folder folder, Manifest& manifest, std::uint32_t shard)
      : folder_(std::move(folder)), manifest_(manifest), shard_(shard) {}

  // These keep the buffers until they are written. Records with only keys are saved as removals.
  // They are filed under `owner`, which must be the shard that hashing gives all of their keys to.
  void add_records(const std::string& table, const Records& records, std::uint32_t owner);
  void add_elements(const Piece& piece, const Records& values);
  void add_bytes(const Piece& piece, const Buffer& bytes);
  // Returns the most elements that one call of add_elements() may add.
  std::uint64_t max_elements(const std::string& variable) const;

  // Returns whether, within that time, a part could be filled with no wait for an earlier one.
  bool wait_for_room(Clock::duration longest) const { return writer_.wait_for_at_most(1, longest); }
  // Whatever is added next goes into other files.
  void close_parts();
  // Returns true once everything is in the page cache and the manifest lists the parts, or false if
  // that takes longer.
  bool flush(Clock::duration longest = kMaxTimeout);
  // Returns how many written parts are not yet on the disk.
  std::size_t unsynced() const { return syncer_.unfinished(); }
  void wait_until_synced() const { syncer_.wait(); }

 private:
  struct OpenPart {
    std::vector<Piece> pieces;
    std::vector<std::vector<Records>> chunks;  // by piece
    std::size_t bytes = 0;
  };

  struct Heading {
    PartKind kind;
    std::uint32_t owner;

    auto operator<=>(const Heading&) const = default;
  };

  void add(Heading heading, const Piece& piece, const Records& records);
  void close(Heading heading);
  void write(Part part, const std::string& header, const std::vector<Buffer>& buffers);

  Folder folder_;
  Manifest& manifest_;
  std::uint32_t shard_;
  std::map<Heading, OpenPart> open_;
  std::uint32_t closed_ = 0;
  std::vector<Part> written_;  // While writer_ has a task, only that may touch this.
  TaskQueue syncer_;
  TaskQueue writer_;
};

}  // namespace hotrow::checkpoint
