// A MetricsEndpoint serves /metrics and /healthz over HTTP, from construction to destruction.

#pragma once

#include <functional>

#include "host/protocol/messages.h"
#include "hotrow/server.h"
#include "transport/http/http_server.h"

namespace hotrow::monitor {

class MetricsEndpoint {
 public:
  // A source is called from several threads, and throws if the shard does not answer.
  using Source = std::function<protocol::ShardStatus()>;

  // `listen` is "host:port"; port 0 picks a free one. Throws InvalidArgument if it cannot listen.
  MetricsEndpoint(const std::string& listen, const Source& source);
  // Serves those of a shard in this process.
  MetricsEndpoint(const std::string& listen, const Server& server);

  std::string address() const { return server_.address(); }

 private:
  transport::HttpServer server_;
};

// This writes a shard's status in Prometheus's text format.
std::string metrics_text(const protocol::ShardStatus& status);

}  // namespace hotrow::monitor
