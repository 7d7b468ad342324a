// A Chief keeps a job's Roster, and answers its processes' heartbeats for as long as it exists.

#pragma once

#include "host/job/roster.h"
#include "transport/heartbeat_server.h"

namespace hotrow::job {

class Chief {
 public:
  Chief(const transport::HeartbeatOptions& link, JobShape shape)
      : roster_(std::move(shape)),
        heartbeats_(link, {[this](transport::ConnectionId peer, const std::string& beat) {
                             return protocol::encode(
                                 roster_.hear(peer, protocol::decode<protocol::MemberBeat>(beat)));
                           },
                           [this](transport::ConnectionId peer, const std::string& why) {
                             roster_.lose(peer, why);
                           }}) {}
  Chief(const Chief&) = delete;
  Chief& operator=(const Chief&) = delete;
  ~Chief() {
    Lock lock(heartbeats_.mutex());
    if (roster_.has_ended()) heartbeats_.await_departures(lock);
  }

  std::string address() const { return heartbeats_.address(); }

 private:
  Roster roster_;
  transport::HeartbeatServer heartbeats_;
};

}  // namespace hotrow::job
