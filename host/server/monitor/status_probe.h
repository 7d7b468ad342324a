#pragma once

#include "host/protocol/messages.h"
#include "hotrow/server.h"
#include "transport/request.h"

namespace hotrow::monitor {

// Asks one server for its status, without joining its job. Thread-safe.
class StatusProbe {
 public:
  // Throws if it cannot be reached, or holds another token than the environment's.
  StatusProbe(const std::string& address, Duration timeout);
  StatusProbe(const Server& server, Duration timeout);

  protocol::ShardStatus ask() const;

 private:
  std::string name_;
  Duration timeout_;
  std::unique_ptr<transport::Requester> connection_;
};

}  // namespace hotrow::monitor
