// A checkpoint's parts are read whole, and checked against its manifest before they are used.

#pragma once

#include <array>

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/task_queue.h"

namespace hotrow::checkpoint {

struct PartRef {
  const ChainEntry* link = nullptr;
  const Part* part = nullptr;
};

struct DecodedRecords {
  Piece piece;
  Records records;
};

// Reading in the background leaves the core to other threads now and then.
enum class Urgency : std::uint8_t { kAwaited, kBackground };

// Throws DataLoss, naming the file, unless the part is exactly what the manifest says.
std::vector<DecodedRecords> read_part(PartRef source, const BufferPool& pool,
                                      Urgency urgency = Urgency::kAwaited);
// Does the same for the bytes of a file in `folder` that another process has read.
std::vector<DecodedRecords> decode_part(const Manifest& manifest, const Part& part,
                                        const Buffer& bytes, const Path& folder);

// Reads the next three parts while one is being used, which keeps the disk busy between files.
class PartStream {
 public:
  PartStream(std::vector<PartRef> parts, BufferPool pool, Urgency urgency = Urgency::kAwaited);

  bool has_ended() const { return next_ == parts_.size(); }
  PartRef upcoming() const { return parts_[next_]; }
  std::vector<DecodedRecords> next();

 private:
  struct Reader {
    std::vector<DecodedRecords> result;  // While the queue has a task, only that may touch this.
    TaskQueue queue;
  };

  void start_reading(std::size_t index);

  std::vector<PartRef> parts_;
  std::size_t next_ = 0;
  BufferPool pool_;
  Urgency urgency_;
  std::array<Reader, 3> readers_;  // They take turns.
};

}  // namespace hotrow::checkpoint
