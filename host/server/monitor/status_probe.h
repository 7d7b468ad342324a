// A StatusProbe asks one server for its status, without joining its job. It is thread-safe.

#pragma once

#include "host/protocol/messages.h"
#include "hotrow/server.h"
#include "transport/request.h"

namespace hotrow::monitor {

class StatusProbe {
 public:
  // Throws if the server cannot be reached, or its token is not the environment's.
  StatusProbe(const std::string& address, Duration timeout);
  StatusProbe(const Server& server, Duration timeout);

  protocol::ShardStatus ask(protocol::Status request = {}) const;

 private:
  std::string name_;
  Duration timeout_;
  std::unique_ptr<transport::Requester> connection_;
};

}  // namespace hotrow::monitor
