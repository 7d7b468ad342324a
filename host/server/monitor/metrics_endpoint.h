// A MetricsEndpoint serves /metrics and /healthz over HTTP, from construction to destruction.

#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "host/protocol/messages.h"
#include "hotrow/server.h"

namespace httplib {
class Server;
}

namespace hotrow::monitor {

class MetricsEndpoint {
 public:
  // A source is called from several threads, and throws if the shard does not answer.
  using Source = std::function<protocol::ShardStatus()>;

  // `listen` is "host:port"; port 0 picks a free one. Throws InvalidArgument if it cannot listen.
  MetricsEndpoint(const std::string& listen, const Source& source);
  // Serves those of a shard in this process.
  MetricsEndpoint(const std::string& listen, const Server& server);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  ~MetricsEndpoint();

  const std::string& address() const { return address_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  std::string address_;
  std::jthread thread_;
};

// This writes a shard's status in Prometheus's text format.
std::string metrics_text(const protocol::ShardStatus& status);

}  // namespace hotrow::monitor
