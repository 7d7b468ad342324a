#pragma once

#include "host/checkpoint/series.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {

// A client of that many servers, or with none an embedded one.
struct Deployed {
  Deployed(const TemporaryFolder& folder, int servers, const std::string& device = "cpu",
           ClientOptions options = {}, std::size_t memory = 0)
      : cluster(servers, {.device = device, .memory = memory, .data_dir = folder.path()}),
        client([&] {
          options.device = device;
          return cluster.connect(options);
        }()) {}

  Cluster cluster;
  Client client;
};

inline std::uint64_t digest_after(std::uint32_t steps) {
  Client client({.device = "cpu"});
  SmallModel model(client);
  model.steps(0, steps);
  return model.digest();
}

// Of the rows, or removals, in the checkpoint's own parts.
inline std::uint64_t count_in(const std::string& path, checkpoint::PartKind kind) {
  const checkpoint::Checkpoint opened(checkpoint::Storage::anywhere(), path);
  std::uint64_t count = 0;
  for (const checkpoint::Part& part : opened.manifest().parts) {
    for (const checkpoint::Piece& piece : part.pieces) count += part.kind == kind ? piece.count : 0;
  }
  return count;
}

class Checkpoints : public testing::Test {
 protected:
  TemporaryFolder folder;
  const std::string path = folder / "saved";
  Client client{{.device = "cpu"}};
};

}  // namespace hotrow::test
