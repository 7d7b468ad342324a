#include "host/server/monitor/metrics_endpoint.h"

#include <httplib.h>

#include <future>

#include "host/base/errors.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/server/monitor/status_probe.h"
#include "transport/socket/address.h"

namespace hotrow::monitor {
namespace {

constexpr int kServiceUnavailable = 503;
constexpr std::size_t kHttpThreads = 4;

std::string health_text(const protocol::ShardStatus& status) {
  if (status.is_restoring) throw Unavailable("a checkpoint is being restored");
  if (status.follower && !status.follower->served) throw Unavailable("it has no checkpoint yet");
  return "ok\n";
}

httplib::Server::Handler handler_for(std::string (*text_of)(const protocol::ShardStatus&),
                                     const MetricsEndpoint::Source& source) {
  return [=](const httplib::Request& /*request*/, httplib::Response& response) {
    try {
      response.set_content(text_of(source()), "text/plain; version=0.0.4; charset=utf-8");
    } catch (const Error& error) {
      response.status = kServiceUnavailable;
      response.set_content(error.what() + std::string("\n"), "text/plain");
    }
  };
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(const std::string& listen, const Source& source)
    : server_(std::make_unique<httplib::Server>()) {
  server_->new_task_queue = [] { return new httplib::ThreadPool(kHttpThreads); };
  // The library's default would let two servers share a port, each getting half of the requests.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server_->set_keep_alive_max_count(1);  // An idle connection would keep its thread.
  server_->set_payload_max_length(0);
  server_->Get("/metrics", handler_for(metrics_text, source));
  server_->Get("/healthz", handler_for(health_text, source));

  const transport::Address address(listen);
  int port = address.port();
  if (port == 0) {
    port = server_->bind_to_any_port(address.numeric_host());
  } else if (!server_->bind_to_port(address.numeric_host(), port)) {
    port = -1;
  }
  require(port > 0, "cannot serve metrics on {}: {}", listen, system_error_text());
  address_ = transport::address_of(address.numeric_host(), port);

  // The constructor waits for the server to run, since until then stop() does nothing.
  std::packaged_task<bool()> serve([this] { return server_->listen_after_bind(); });
  const std::future<bool> ended = serve.get_future();
  thread_ = start_thread(std::move(serve));
  while (!server_->is_running() &&
         ended.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
}

MetricsEndpoint::MetricsEndpoint(const std::string& listen, const Server& server)
    : MetricsEndpoint(listen, [probe = std::make_shared<StatusProbe>(
                                   server, std::chrono::seconds(5))] { return probe->ask(); }) {}

MetricsEndpoint::~MetricsEndpoint() { server_->stop(); }

}  // namespace hotrow::monitor
