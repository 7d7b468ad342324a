// A Connection is the end that dials a Listener and sends it requests.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "transport/handshake.h"
#include "transport/progress_thread.h"
#include "transport/request.h"
#include "transport/socket/address.h"

namespace hotrow::transport {

class Link;

struct Destination {
  // "host:port". The name is looked up for each attempt, since it may not exist yet.
  std::string address;
  // How errors name the peer.
  std::string name;
  Credentials credentials;
  // Ends the wait for a connection.
  std::stop_token cancel{};
  // This is used when a lookup fails, since the peer may still be up. Copies share it, so only one
  // thread at a time may connect with them.
  std::shared_ptr<std::optional<Address>> last_reached = std::make_shared<std::optional<Address>>();
};

// Destroying a connection fails its unanswered requests.
class Connection final : public Requester {
 public:
  // Connects and shakes hands. Where UCX should reach the peer but cannot, it warns and carries
  // messages on the socket. Throws ConnectionLost if nobody listens there. A progress thread may be
  // opening only one connection to any one listener at a time.
  static std::unique_ptr<Connection> open(const std::shared_ptr<ProgressThread>& progress,
                                          const Destination& destination, const Deadline& deadline);
  // Retries open() until the deadline, since the peer may not have started yet.
  static std::unique_ptr<Connection> open_with_retries(
      const std::shared_ptr<ProgressThread>& progress, const Destination& destination,
      const Deadline& deadline);

  // Only opens the socket.
  Connection(std::shared_ptr<ProgressThread> progress, const Destination& destination,
             const Deadline& deadline);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  std::future<Reply> request(Message message) override;
  PayloadMemory payload_memory() const override { return payload_memory_; }
  std::string transport() const override { return transport_; }

 private:
  std::string exchange(const std::string& head, const Deadline& deadline);
  void shake_hands(const Deadline& deadline);
  // Returns false if the peer is elsewhere, or declines.
  bool move_to_shared_memory(const Deadline& deadline);
  // Returns what went wrong, if anything. After an error the connection is of no use.
  std::optional<Error> move_to_ucx(const Deadline& deadline);
  void complete(std::uint64_t tag, Reply reply);
  void fail_all(const std::string& reason);

  std::shared_ptr<ProgressThread> progress_;
  Destination destination_;
  std::string transport_;
  PayloadMemory payload_memory_;
  bool sends_briefly_ = false;

  // Only the progress thread uses the rest.
  std::shared_ptr<Link> link_;
  std::uint64_t next_tag_ = 0;
  std::map<std::uint64_t, std::promise<Reply>> unanswered_;
  std::optional<std::string> loss_;
};

}  // namespace hotrow::transport
