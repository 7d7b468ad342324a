#include "hotrow/server.h"

#include <fmt/format.h>

#include "host/server/shard_service.h"
#include "transport/listener.h"

namespace hotrow {
namespace {

// The clients of a follower may read the dense state in its series.
checkpoint::Storage storage_of(const ServerOptions& options) {
  using checkpoint::Storage;
  if (!options.data_dir.empty()) return Storage::below(options.data_dir);
  return options.follow.empty() ? Storage::nowhere() : Storage::at(options.follow);
}

}  // namespace

struct Server::Parts {
  Parts(const ServerOptions& options, const transport::Address& address)
      : service(std::make_shared<ShardService>(options, storage_of(options))),
        progress(std::make_shared<transport::ProgressThread>(service->progress_options())),
        listener(progress, address,
                 {protocol::kService, transport::token_or_default(options.token)},
                 {[this](transport::Request request) { service->submit(std::move(request)); },
                  [this](transport::ConnectionId id) { service->disconnect(id); }}) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  // A client in this process may still hold the service.
  ~Parts() { service->stop(); }

  std::shared_ptr<ShardService> service;
  std::shared_ptr<transport::ProgressThread> progress;
  transport::Listener listener;
};

Server::Server(const ServerOptions& options)
    : parts_(std::make_unique<Parts>(options, transport::Address(options.listen))) {}

Server::Server(Server&& other) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;
Server::~Server() = default;

std::string Server::address() const { return parts_->listener.address().text(); }
std::string Server::device() const { return parts_->service->device().name(); }
std::shared_ptr<ShardService> service_of(const Server& server) { return server.parts_->service; }

void Server::save_and_stop() const { parts_->service->save_and_stop(); }

void Server::wait_until_unused(Duration patience) const {
  const auto connection = connect_directly(parts_->service, parts_->service->stager());
  Deadline idle(patience);
  for (std::uint64_t last_mark = 0;; std::this_thread::sleep_for(Duration(20))) {
    const protocol::ShardStatus status = ask_status(*connection, "this shard", patience);
    if (status.job.connected == 0) return;
    const std::uint64_t mark = status.version + status.activity.bytes_received;
    if (std::exchange(last_mark, mark) != mark) idle = Deadline(patience);
    if (idle.passed()) {
      throw Timeout(fmt::format("{} worker(s) neither used shard {} nor left it within {}",
                                status.job.connected, status.shard, describe(patience)));
    }
    check_interruption();
  }
}

}  // namespace hotrow
