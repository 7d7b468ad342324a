// KeySamples draws a few of a lookup's keys before their repeats are removed, so that `hotrow
// status` can show the hottest ids. Most lookups have none drawn.

#pragma once

#include "host/backend/stager.h"
#include "host/protocol/status_messages.h"

namespace hotrow {

class KeySamples {
 public:
  // Queues the copies. `lookup` counts the client's lookups, and `ids` has the TableSpec::id of
  // each table by its number.
  KeySamples(const Batch& batch, std::uint64_t lookup, std::span<const std::uint64_t> ids,
             Stager& stager);

  // The device must have run the copies.
  std::vector<protocol::KeySample> take();

 private:
  std::vector<std::pair<protocol::KeySample, Buffer>> drawn_;
};

}  // namespace hotrow
