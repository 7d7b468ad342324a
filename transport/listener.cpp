#include "transport/listener.h"

#include <fmt/format.h>

#include <deque>
#include <map>

#include "host/core/log.h"
#include "host/core/require.h"
#include "transport/channel.h"
#include "transport/ucx_setup.h"

namespace hotrow::transport {

class Listener::State {
 public:
  State(const std::shared_ptr<Worker>& worker, const Address& address, Credentials credentials,
        Handlers handlers, ListenerLimits limits)
      : worker_(*worker),
        limits_(limits),
        weak_worker_(worker),
        credentials_(std::move(credentials)),
        handlers_(std::move(handlers)) {
    ucp_listener_params_t parameters{};
    parameters.field_mask =
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    parameters.sockaddr = {address.socket_address(), Address::kLength};
    parameters.conn_handler.arg = this;
    parameters.conn_handler.cb = [](ucp_conn_request_h request, void* self) {
      static_cast<State*>(self)->accept(request);
    };
    ucp_listener_h listener = nullptr;
    const ucs_status_t status = ucp_listener_create(worker_.handle(), &parameters, &listener);
    if (status != UCS_OK) {
      throw InvalidArgument(
          fmt::format("cannot listen on {}: {}", address.text(),
                      status == UCS_ERR_BUSY ? "the port is in use" : ucs_status_string(status)));
    }
    listener_.reset(listener);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): a channel is always shared
  ~State() {
    listener_.reset();
    while (!peers_.empty()) disconnect(peers_.begin()->first);
  }

  sockaddr_storage bound_address() const {
    ucp_listener_attr_t attributes{};
    attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    check(ucp_listener_query(listener_.get(), &attributes), "report a listener's port");
    return attributes.sockaddr;
  }

  void disconnect(ConnectionId id) {
    const auto found = peers_.find(id);
    if (found != peers_.end()) found->second.channel->close("hung up");
  }

 private:
  struct Peer {
    std::shared_ptr<Channel> channel;
    ListenerHandshake handshake;
    std::size_t unanswered = 0;
  };

  void drop_silent_strangers() {
    for (; !newcomers_.empty() && newcomers_.front().second.passed(); newcomers_.pop_front()) {
      const auto found = peers_.find(newcomers_.front().first);
      if (found != peers_.end() && !found->second.handshake.succeeded()) disconnect(found->first);
    }
  }

  void accept(ucp_conn_request_h request) noexcept {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    parameters.conn_request = request;
    const ConnectionId id = new_connection_id();
    try {
      drop_silent_strangers();
      // Some beyond the limit are let in, only to be told of it.
      if (peers_.size() >= 2 * limits_.connections)
        return check(ucp_listener_reject(listener_.get(), request), "refuse a connection");
      auto channel = Channel::open(worker_, parameters,
                                   {[this, id](std::uint64_t tag, Reply content) {
                                      receive(id, tag, std::move(content.message));
                                    },
                                    [this, id](const std::string& reason) { forget(id, reason); }});
      peers_.emplace(id, Peer{std::move(channel), ListenerHandshake(credentials_)});
      newcomers_.emplace_back(id, Deadline(limits_.handshake));
    } catch (const std::exception& error) {
      log_warning(std::string("could not accept a connection: ") + error.what());
    }
  }

  void forget(ConnectionId id, const std::string& reason) {
    log_debug(fmt::format("connection {} ended: {}", id, reason));
    const auto peer = peers_.extract(id);
    if (peer && peer.mapped().handshake.succeeded()) handlers_.on_disconnect(id);
  }

  void receive(ConnectionId id, std::uint64_t tag, Message message) {
    Peer& peer = peers_.at(id);
    if (!peer.handshake.succeeded()) return shake_hands(peer, tag, message.head);
    if (++peer.unanswered > kWindow) throw InvalidArgument("the peer has too many requests open");
    const auto respond = [this, worker = weak_worker_, alive = std::weak_ptr(alive_), id,
                          tag](Reply reply) {
      const std::shared_ptr<Worker> running = worker.lock();
      if (running == nullptr) return;
      running->post([this, alive, id, tag, sent = std::move(reply)] {
        if (!alive.expired()) send_reply(id, tag, sent);
      });
    };
    handlers_.on_request({id, std::move(message), worker_.moves_gpu_memory(), respond});
  }

  void send_reply(ConnectionId id, std::uint64_t tag, const Reply& reply) {
    const auto found = peers_.find(id);
    if (found == peers_.end()) return;
    --found->second.unanswered;
    found->second.channel->send(tag, reply);
  }

  void shake_hands(Peer& peer, std::uint64_t tag, const std::string& message) const {
    Reply reply;
    try {
      require(peers_.size() <= limits_.connections, "it has its limit of {} connections",
              limits_.connections);
      reply.message.head = peer.handshake.reply_to(message);
    } catch (const InvalidArgument& error) {
      log_warning(std::string("refused a connection: ") + error.what());
      reply = Reply::failure(error);
    }
    if (peer.handshake.succeeded()) peer.channel->trust_peer();
    peer.channel->send(tag, reply);
  }

  Worker& worker_;
  ListenerLimits limits_;
  std::weak_ptr<Worker> weak_worker_;
  // Tells replies that arrive after destruction to go nowhere.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Credentials credentials_;
  Handlers handlers_;
  std::map<ConnectionId, Peer> peers_;
  // Those that came lately, oldest first, and by when each must have shaken hands.
  std::deque<std::pair<ConnectionId, Deadline>> newcomers_;
  std::unique_ptr<ucp_listener, ReleaseWith<ucp_listener_destroy>> listener_;
};

Listener::Listener(std::shared_ptr<Worker> worker, const Address& address, Credentials credentials,
                   Handlers handlers, ListenerLimits limits)
    : worker_(std::move(worker)), address_(address) {
  if (!address.is_loopback() && credentials.token.empty()) {
    throw InvalidArgument("listening on " + address.text() +
                          " opens the tables to other hosts, which needs a token: set HOTROW_TOKEN "
                          "to the same secret for every process of the job");
  }
  worker_->run([&] {
    auto state = std::make_unique<State>(worker_, address, std::move(credentials),
                                         std::move(handlers), limits);
    address_ = address.with_port_of(state->bound_address());
    state_ = std::move(state);
  });
}

Listener::~Listener() {
  worker_->run([this] { state_.reset(); });
}

void Listener::disconnect(ConnectionId connection) {
  worker_->run([&] { state_->disconnect(connection); });
}

}  // namespace hotrow::transport
