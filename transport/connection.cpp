#include "transport/connection.h"

#include <fmt/format.h>

#include <thread>

#include "host/base/log.h"
#include "host/base/require.h"
#include "transport/link.h"
#include "transport/socket/peer_user.h"

namespace hotrow::transport {
namespace {

constexpr Duration kRetryPause{100};
constexpr Duration kQuietWait{2000};
// UCX reports no error where its packets are dropped, as by a firewall.
constexpr Duration kUcxTrial = std::chrono::seconds(10);
// A try that fails at once may only have met the peer as it restarted.
constexpr int kUcxTries = 2;

Socket dial(const Destination& destination, const Deadline& deadline) {
  std::optional<Address> address = *destination.last_reached;
  try {
    address = Address::look_up(destination.address);
  } catch (const Unavailable& error) {
    if (!address)
      throw ConnectionLost(fmt::format("cannot reach {}: {}", destination.name, error.what()));
  }
  Socket socket = Socket::connect_to(*address, destination.name, deadline, destination.cancel);
  *destination.last_reached = address;
  return socket;
}

}  // namespace

Connection::Connection(std::shared_ptr<ProgressThread> progress, const Destination& destination,
                       const Deadline& deadline)
    : progress_(std::move(progress)), destination_(destination) {
  Socket socket = dial(destination, deadline);
  progress_->run([&] {
    link_ = std::make_shared<Link>(
        *progress_, std::move(socket), false,
        Channel::Callbacks{
            [this](std::uint64_t tag, Reply reply) { complete(tag, std::move(reply)); },
            [this](const std::string& reason) { fail_all(reason); }});
  });
}

Connection::~Connection() {
  progress_->run([this] {
    link_->close("closed at this end");
    link_.reset();
  });
}

std::unique_ptr<Connection> Connection::open(const std::shared_ptr<ProgressThread>& progress,
                                             const Destination& destination,
                                             const Deadline& deadline) {
  std::unique_ptr<Connection> connection;
  std::optional<Error> ucx_error;
  for (int tries = progress->options().uses_ucx ? kUcxTries : 0;; --tries) {
    connection.reset();
    connection = std::make_unique<Connection>(progress, destination, deadline);
    connection->shake_hands(deadline);
    if (tries == kUcxTries && connection->move_to_shared_memory(deadline)) break;
    if (tries == 0 || (ucx_error && ucx_error->code() == ErrorCode::kTimeout)) {
      connection->exchange("", deadline);
      break;
    }
    ucx_error = connection->move_to_ucx(deadline);
    if (!ucx_error) break;
  }
  if (ucx_error) {
    log_warning(fmt::format("UCX cannot reach {}, so its messages go over a plain socket ({})",
                            destination.name, ucx_error->what()));
  }
  progress->run([&] {
    if (ucx_error && ucx_error->code() == ErrorCode::kTimeout) progress->give_up_on_ucx();
    connection->transport_ = connection->link_->transport();
    connection->payload_memory_ = connection->link_->payload_memory();
    connection->sends_briefly_ = connection->link_->sends_briefly();
    connection->link_->announce();
  });
  return connection;
}

std::unique_ptr<Connection> Connection::open_with_retries(
    const std::shared_ptr<ProgressThread>& progress, const Destination& destination,
    const Deadline& deadline) {
  const Deadline quiet(kQuietWait);
  bool announced = false;
  while (true) {
    try {
      return open(progress, destination, deadline);
    } catch (const ConnectionLost& error) {
      std::this_thread::sleep_for(kRetryPause);
      if (destination.cancel.stop_requested()) throw cancelled_wait(destination.name);
      check_interruption();
      if (deadline.passed()) {
        throw Timeout(fmt::format("{} accepted no connection within {} ({})", destination.name,
                                  describe(deadline.timeout()), error.what()));
      }
      if (quiet.passed() && !std::exchange(announced, true))
        log_info(fmt::format("waiting for {} ({})", destination.name, error.what()));
    }
  }
}

std::string Connection::exchange(const std::string& head, const Deadline& deadline) {
  return await_reply(request({head}), destination_.name, deadline, destination_.cancel).head;
}

void Connection::shake_hands(const Deadline& deadline) {
  ConnectorHandshake handshake(destination_.credentials);
  const std::string challenge = exchange(handshake.greeting(), deadline);
  if (destination_.credentials.token.empty())
    progress_->run(
        [this] { require_own_user(link_->socket(), "this process", destination_.name); });
  handshake.verify(exchange(handshake.answer(challenge), deadline));
  progress_->run([this] { link_->trust_peer(); });
}

bool Connection::move_to_shared_memory(const Deadline& deadline) {
  std::string own;
  try {
    progress_->run([&] { own = link_->offer_shared_memory(); });
    if (own.empty()) return false;
    exchange(own, deadline);
    progress_->run([&] { own = link_->confirm_shared_memory(); });
    exchange(own, deadline);
  } catch (const ConnectionLost&) {
    throw;
  } catch (const Unavailable& error) {
    log_debug(fmt::format("no shared memory with {}: {}", destination_.name, error.what()));
    progress_->run([&] { link_->give_up_shared_memory(); });
    return false;
  }
  progress_->run([&] { link_->switch_to_shared_memory(); });
  exchange("", deadline);
  return true;
}

std::optional<Error> Connection::move_to_ucx(const Deadline& deadline) {
  try {
    std::string own;
    progress_->run([&] { own = link_->offer_ucx(); });
    const std::string offer = exchange(own, deadline);
    if (own.empty()) return std::nullopt;
    progress_->run([&] {
      link_->connect_ucx(offer);
      own = link_->gpu_preference();
    });
    // Half of the time that is left is kept for the socket.
    const auto left = std::chrono::duration_cast<Duration>(deadline.time() - Clock::now());
    const std::string theirs = exchange(own, Deadline(std::min(kUcxTrial, left / 2)));
    progress_->run([&] { link_->set_peer_gpu_preference(theirs); });
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return Error(error.code(), error.what());
  }
}

std::future<Reply> Connection::request(Message message) {
  const std::string& name = destination_.name;
  require(message.head.size() <= kMaxHeadBytes && message.payload.size() <= kMaxPayloadBytes,
          "a message to {} is too large", name);
  // The payload was made for an earlier connection to the same peer.
  if (message.payload.on_gpu() && !payload_memory_.is_on_gpu)
    throw Unavailable(fmt::format("the way to {} no longer takes GPU memory", name));
  const auto promise = std::make_shared<std::promise<Reply>>();
  std::future<Reply> reply = promise->get_future();
  auto send = [this, promise, content = Reply{std::move(message)}] {
    if (loss_) return promise->set_value(Reply::loss(*loss_));
    unanswered_.emplace(next_tag_, std::move(*promise));
    link_->send(next_tag_++, content);
  };
  sends_briefly_ ? progress_->post_or_run(std::move(send)) : progress_->post(std::move(send));
  return reply;
}

void Connection::complete(std::uint64_t tag, Reply reply) {
  auto request = unanswered_.extract(tag);
  if (!request) throw InvalidArgument("it answered a request that was never made");
  request.mapped().set_value(std::move(reply));
}

void Connection::fail_all(const std::string& reason) {
  const std::string& loss =
      loss_.emplace(fmt::format("lost the connection to {}: {}", destination_.name, reason));
  for (auto& [tag, promise] : unanswered_) promise.set_value(Reply::loss(loss));
  unanswered_.clear();
}

}  // namespace hotrow::transport
