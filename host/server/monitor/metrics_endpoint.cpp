#include "host/server/monitor/metrics_endpoint.h"

#include "host/server/monitor/status_probe.h"

namespace hotrow::monitor {
namespace {

using transport::HttpResponse;
using transport::HttpStatus;

std::string health_text(const protocol::ShardStatus& status) {
  if (status.is_restoring) throw Unavailable("a checkpoint is being restored");
  if (status.follower && !status.follower->served) throw Unavailable("it has no checkpoint yet");
  return "ok\n";
}

HttpResponse plain_refusal(HttpStatus status, const std::string& reason) {
  return {status, "text/plain", reason + "\n"};
}

HttpResponse answer(const transport::HttpRequest& request, const MetricsEndpoint::Source& source) {
  if (request.is_post || (request.path != "/metrics" && request.path != "/healthz"))
    return plain_refusal(HttpStatus::kNotFound, "there are only GET /metrics and GET /healthz");
  try {
    return {HttpStatus::kOk, "text/plain; version=0.0.4; charset=utf-8",
            (request.path == "/metrics" ? metrics_text : health_text)(source())};
  } catch (const Error& error) {
    return plain_refusal(HttpStatus::kUnavailable, error.what());
  }
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(const std::string& listen, const Source& source)
    : server_(listen, {"metrics", [source](const auto& request) { return answer(request, source); },
                       plain_refusal}) {}

MetricsEndpoint::MetricsEndpoint(const std::string& listen, const Server& server)
    : MetricsEndpoint(listen, [probe = std::make_shared<StatusProbe>(
                                   server, std::chrono::seconds(5))] { return probe->ask(); }) {}

}  // namespace hotrow::monitor
