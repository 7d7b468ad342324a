#include "transport/connection.h"

#include <fmt/format.h>

#include <thread>

#include "host/core/log.h"
#include "transport/channel.h"

namespace hotrow::transport {
namespace {

constexpr Duration kRetryPause{100};
constexpr Duration kQuietWait{2000};

}  // namespace

Connection::Connection(std::shared_ptr<Worker> worker, const Destination& destination)
    : worker_(std::move(worker)), name_(destination.name) {
  ucp_ep_params_t parameters{};
  parameters.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  parameters.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  parameters.sockaddr = {destination.address.socket_address(), Address::kLength};
  worker_->run([&] {
    try {
      channel_ = Channel::open(
          *worker_, parameters,
          {[this](std::uint64_t tag, Reply reply) { complete(tag, std::move(reply)); },
           [this](const std::string& reason) { fail_all(reason); }});
    } catch (const ConnectionLost& error) {
      throw ConnectionLost(fmt::format("cannot reach {}: {}", name_, error.what()));
    }
  });
}

Connection::~Connection() {
  worker_->run([this] {
    channel_->close("closed at this end");
    channel_.reset();
  });
}

std::unique_ptr<Connection> Connection::open(std::shared_ptr<Worker> worker,
                                             const Destination& destination,
                                             const Deadline& deadline) {
  auto connection = std::make_unique<Connection>(std::move(worker), destination);
  connection->shake_hands(destination, deadline);
  return connection;
}

std::unique_ptr<Connection> Connection::open_patiently(const std::shared_ptr<Worker>& worker,
                                                       const Destination& destination,
                                                       const Deadline& deadline) {
  const Deadline quiet(kQuietWait);
  bool announced = false;
  while (true) {
    try {
      return open(worker, destination, deadline);
    } catch (const ConnectionLost& error) {
      std::this_thread::sleep_for(kRetryPause);
      if (destination.cancel.stop_requested()) throw cancelled_wait(destination.name);
      check_interruption();
      if (deadline.passed()) {
        throw Timeout(fmt::format("{} accepted no connection within {} ({})", destination.name,
                                  describe(deadline.timeout()), error.what()));
      }
    }
    if (quiet.passed() && !std::exchange(announced, true)) {
      log_info("waiting for " + destination.name);
    }
  }
}

void Connection::shake_hands(const Destination& destination, const Deadline& deadline) {
  const auto exchange = [&](const std::string& head) {
    return await_reply(request({head}, deadline), name_, deadline, destination.cancel).head;
  };
  ConnectorHandshake handshake(destination.credentials);
  const std::string challenge = exchange(handshake.greeting());
  handshake.verify(exchange(handshake.answer(challenge)));
  worker_->run([this] {
    channel_->trust_peer();
    lanes_ = "ucx:" + channel_->lanes();
  });
}

std::future<Reply> Connection::request(Message message, const Deadline& deadline) {
  if (message.head.size() > kMaxHeadBytes || message.payload.size() > kMaxPayloadBytes) {
    throw InvalidArgument(fmt::format("a message to {} is too large", name_));
  }
  std::unique_lock lock(mutex_);
  if (!window_opened_.wait_until(lock, deadline.time(),
                                 [&] { return unanswered_.size() < kWindow; })) {
    throw Timeout(fmt::format("{} did not answer within {}", name_, describe(deadline.timeout())));
  }
  std::promise<Reply> promise;
  std::future<Reply> reply = promise.get_future();
  if (loss_) {
    promise.set_value(Reply::loss(*loss_));
    return reply;
  }
  const std::uint64_t tag = next_tag_++;
  unanswered_.emplace(tag, std::move(promise));
  worker_->post([this, tag, content = Reply{std::move(message)}] { channel_->send(tag, content); });
  return reply;
}

void Connection::complete(std::uint64_t tag, Reply reply) {
  const std::lock_guard lock(mutex_);
  auto request = unanswered_.extract(tag);
  if (!request) throw InvalidArgument("it answered a request that was never made");
  request.mapped().set_value(std::move(reply));
  window_opened_.notify_one();
}

void Connection::fail_all(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  const std::string& loss =
      loss_.emplace(fmt::format("lost the connection to {}: {}", name_, reason));
  for (auto& [tag, promise] : unanswered_) promise.set_value(Reply::loss(loss));
  unanswered_.clear();
  window_opened_.notify_all();
}

}  // namespace hotrow::transport
