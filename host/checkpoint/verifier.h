// A Verifier reads checkpoints to their last byte. A parent that several share is read once.

#pragma once

#include "host/checkpoint/checkpoint.h"

namespace hotrow::checkpoint {

class Verifier {
 public:
  explicit Verifier(Storage storage) : storage_(std::move(storage)) {}

  // Returns each problem that would stop a restore, naming its file. `path` must be resolved.
  std::vector<std::string> find_damage(const Path& path);

 private:
  const std::vector<std::string>& damaged_parts(const ChainEntry& link);

  Storage storage_;
  std::map<Path, std::vector<std::string>> known_;
};

}  // namespace hotrow::checkpoint
