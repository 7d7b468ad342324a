// HotKeys keeps the latest samples of the keys that clients look up, and finds the most frequent.

#pragma once

#include <deque>
#include <unordered_map>

#include "host/protocol/status_messages.h"

namespace hotrow {

class HotKeys {
 public:
  void add(protocol::KeySample sample);
  void forget(std::uint64_t table) { samples_.erase(table); }
  // Returns a few keys, the hottest first. It leaves out any that was drawn only once.
  std::vector<protocol::HotKey> of(std::uint64_t table) const;

 private:
  struct Samples {
    std::deque<protocol::KeySample> latest;
    std::size_t keys = 0;
  };

  std::unordered_map<std::uint64_t, Samples> samples_;  // by table
};

}  // namespace hotrow
