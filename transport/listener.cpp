#include "transport/listener.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <map>
#include <set>
#include <vector>

#include "host/base/log.h"
#include "host/base/require.h"
#include "transport/link.h"
#include "transport/socket/peer_user.h"

namespace hotrow::transport {
namespace {

constexpr Duration kAcceptPause{100};
// Peers never get the last few descriptors, which a checkpoint needs for its files.
constexpr int kDescriptorsToAccept = 12;

ListenerLimits within_descriptor_limit(ListenerLimits limits) {
  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
    limits.strangers = std::min<std::size_t>(limits.strangers, descriptors.rlim_cur / 4);
  return limits;
}

}  // namespace

class Listener::State {
 public:
  State(const std::shared_ptr<ProgressThread>& progress, Socket socket, Credentials credentials,
        Handlers handlers, ListenerLimits limits)
      : progress_(*progress),
        limits_(within_descriptor_limit(limits)),
        weak_progress_(progress),
        credentials_(std::move(credentials)),
        handlers_(std::move(handlers)),
        socket_(std::move(socket)),
        watch_(progress_, socket_.descriptor(), [this] { accept(); }) {
    drop_late_peers();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): a link is always shared
  ~State() {
    while (!peers_.empty()) disconnect(peers_.begin()->first);
  }

  void disconnect(ConnectionId id) {
    const auto found = peers_.find(id);
    if (found != peers_.end()) found->second.link->close("hung up");
  }

 private:
  // What a peer's next message is. link.h shows the two after the handshake.
  enum class Stage : char { kHandshake, kOffer, kGpuPreference, kRequests, kRefused };

  struct Peer {
    std::shared_ptr<Link> link;
    ListenerHandshake handshake;
    Deadline connecting;
    Stage stage = Stage::kHandshake;
    std::size_t unanswered = 0;
    bool has_asked = false;
  };

  // The task does not run if the listener is gone by then.
  void run_after(Duration delay, const std::function<void()>& task) {
    progress_.run_after(delay, [alive = std::weak_ptr(alive_), task] {
      if (!alive.expired()) task();
    });
  }

  void accept() {
    try {
      require_spare_descriptors(kDescriptorsToAccept);
      if (std::optional<Socket> socket = socket_.accept()) admit(std::move(*socket));
      is_failing_ = false;
    } catch (const Error& error) {
      if (!std::exchange(is_failing_, true))
        log_warning(std::string("cannot accept connections for now: ") + error.what());
      watch_.set(ProgressThread::Watch::kNothing);
      run_after(kAcceptPause, [this] { watch_.set(ProgressThread::Watch::kInput); });
    }
  }

  void admit(Socket socket) {
    const ConnectionId id = new_connection_id();
    auto link = std::make_shared<Link>(
        progress_, std::move(socket), true,
        Channel::Callbacks{[this, id](std::uint64_t tag, Reply content) {
                             receive(id, tag, std::move(content.message));
                           },
                           [this, id](const std::string& reason) { forget(id, reason); }});
    peers_.emplace(
        id, Peer{std::move(link), ListenerHandshake(credentials_), Deadline(limits_.handshake)});
    strangers_.insert(id);
    if (strangers_.size() > limits_.strangers) disconnect(*strangers_.begin());
  }

  void drop_late_peers() {
    std::vector<ConnectionId> late;
    for (const auto& [id, peer] : peers_) {
      if (peer.stage != Stage::kRequests && peer.connecting.passed()) late.push_back(id);
    }
    for (const ConnectionId id : late) disconnect(id);
    run_after(limits_.handshake / 10, [this] { drop_late_peers(); });
  }

  void forget(ConnectionId id, const std::string& reason) {
    log_debug(fmt::format("connection {} ended: {}", id, reason));
    strangers_.erase(id);
    const auto peer = peers_.extract(id);
    if (peer && peer.mapped().has_asked) handlers_.on_disconnect(id);
  }

  // A send that fails forgets the peer, so each step leaves its send to the last.
  void receive(ConnectionId id, std::uint64_t tag, Message message) {
    Peer& peer = peers_.at(id);
    switch (peer.stage) {
      case Stage::kHandshake:
        return shake_hands(id, peer, tag, message.head);
      case Stage::kOffer:
        return answer_offer(peer, tag, message.head);
      case Stage::kGpuPreference:
        peer.link->set_peer_gpu_preference(message.head);
        return begin_serving(peer, tag);
      case Stage::kRequests:
        return pass_on(id, peer, tag, std::move(message));
      case Stage::kRefused:
        return disconnect(id);
    }
  }

  void shake_hands(ConnectionId id, Peer& peer, std::uint64_t tag, const std::string& message) {
    Reply reply;
    try {
      require(peers_.size() - strangers_.size() < limits_.connections,
              "it has its limit of {} connections", limits_.connections);
      if (credentials_.token.empty() && peer.handshake.awaits_greeting())
        require_own_user(peer.link->socket(), "it", "the connecting process");
      reply.message.head = peer.handshake.reply_to(message);
    } catch (const InvalidArgument& error) {
      log_warning(std::string("refused a connection: ") + error.what());
      peer.stage = Stage::kRefused;
      reply = Reply::failure(error);
    }
    if (peer.handshake.succeeded()) {
      peer.link->trust_peer();
      peer.stage = Stage::kOffer;
      strangers_.erase(id);
    }
    peer.link->send(tag, reply);
  }

  static void answer_offer(Peer& peer, std::uint64_t tag, const std::string& offer) {
    Link& link = *peer.link;
    const bool shares_memory = Link::offers_shared_memory(offer);
    if (!shares_memory) link.give_up_shared_memory();
    if (offer.empty()) return begin_serving(peer, tag);
    Reply reply;
    bool switches = false;
    try {
      if (!shares_memory) reply.message.head = link.answer_ucx(offer);
      switches = !shares_memory || link.answer_shared_memory(offer);
    } catch (const Error& error) {
      reply = Reply::failure(error);
    }
    if (switches) peer.stage = Stage::kGpuPreference;
    link.send(tag, reply);
    if (switches) shares_memory ? link.switch_to_shared_memory() : link.connect_ucx(offer);
  }

  static void begin_serving(Peer& peer, std::uint64_t tag) {
    peer.stage = Stage::kRequests;
    peer.link->announce();
    peer.link->send(tag, {{peer.link->gpu_preference()}});
  }

  void pass_on(ConnectionId id, Peer& peer, std::uint64_t tag, Message message) {
    if (++peer.unanswered > kWindow) throw InvalidArgument("the peer has too many requests open");
    peer.has_asked = true;
    const auto respond = [this, progress = weak_progress_, alive = std::weak_ptr(alive_), id, tag,
                          is_brief = peer.link->sends_briefly()](Reply reply) {
      const std::shared_ptr<ProgressThread> running = progress.lock();
      if (running == nullptr) return;
      auto send = [this, alive, id, tag, sent = std::move(reply)] {
        if (!alive.expired()) send_reply(id, tag, sent);
      };
      is_brief ? running->post_or_run(std::move(send)) : running->post(std::move(send));
    };
    handlers_.on_request({id, std::move(message), peer.link->payload_memory(), respond});
  }

  void send_reply(ConnectionId id, std::uint64_t tag, const Reply& reply) {
    const auto found = peers_.find(id);
    if (found == peers_.end()) return;
    --found->second.unanswered;
    found->second.link->send(tag, reply);
  }

  ProgressThread& progress_;
  ListenerLimits limits_;
  std::weak_ptr<ProgressThread> weak_progress_;
  // Tells replies and timers that come after destruction to do nothing.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Credentials credentials_;
  Handlers handlers_;
  std::map<ConnectionId, Peer> peers_;
  // The peers that have not shown the token, oldest first.
  std::set<ConnectionId> strangers_;
  Socket socket_;
  ProgressThread::Watch watch_;
  bool is_failing_ = false;
};

Listener::Listener(std::shared_ptr<ProgressThread> progress, const Address& address,
                   Credentials credentials, Handlers handlers, ListenerLimits limits)
    : progress_(std::move(progress)), address_(address) {
  require(address.is_loopback() || !credentials.token.empty(),
          "listening on {} opens the tables to other hosts, which needs a token: set HOTROW_TOKEN "
          "to the same secret for every process of the job",
          address.text());
  Socket socket = Socket::listen_on(address);
  address_ = address.with_port(socket.own_address().port());
  progress_->run([&] {
    state_ = std::make_unique<State>(progress_, std::move(socket), std::move(credentials),
                                     std::move(handlers), limits);
  });
}

Listener::~Listener() {
  progress_->run([this] { state_.reset(); });
}

}  // namespace hotrow::transport
