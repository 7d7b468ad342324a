#pragma once

#include "host/job/roster.h"
#include "transport/heartbeat_server.h"

namespace hotrow::cluster {

// Keeps a job's Roster for its processes, from construction to destruction.
class Chief {
 public:
  Chief(const BeatLink& link, JobShape shape)
      : roster_(std::move(shape)),
        roll_(link,
              {[this](ConnectionId peer, const std::string& beat) {
                 return protocol::encode(
                     roster_.hear(peer, protocol::decode<protocol::MemberBeat>(beat)));
               },
               [this](ConnectionId peer, const std::string& why) { roster_.lose(peer, why); }}) {}
  Chief(const Chief&) = delete;
  Chief& operator=(const Chief&) = delete;
  ~Chief() {
    std::unique_lock lock = roll_.lock();
    if (roster_.has_ended()) roll_.await_departures(lock);
  }

  std::string address() const { return roll_.address(); }

 private:
  Roster roster_;
  RollCall roll_;
};

}  // namespace hotrow::cluster
