#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "transport/address.h"
#include "transport/handshake.h"
#include "transport/request.h"
#include "transport/worker.h"

namespace hotrow::transport {

struct Destination {
  Address address;
  // How errors name the peer.
  std::string name;
  Credentials credentials;
  // Ends the wait for a connection.
  std::stop_token cancel{};
};

// The asking end of a connection over UCX. Destroying it fails what is unanswered.
class Connection final : public Requester {
 public:
  // Connects and shakes hands. Throws ConnectionLost if nobody listens there.
  static std::unique_ptr<Connection> open(std::shared_ptr<Worker> worker,
                                          const Destination& destination, const Deadline& deadline);
  // The same, but keeps trying until the deadline, since the peer may not have started yet.
  static std::unique_ptr<Connection> open_patiently(const std::shared_ptr<Worker>& worker,
                                                    const Destination& destination,
                                                    const Deadline& deadline);

  Connection(std::shared_ptr<Worker> worker, const Destination& destination);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  std::future<Reply> request(Message message, const Deadline& deadline) override;
  bool accepts_gpu_memory() const override { return worker_->moves_gpu_memory(); }
  std::string transport() const override { return lanes_; }

 private:
  void shake_hands(const Destination& destination, const Deadline& deadline);
  void complete(std::uint64_t tag, Reply reply);
  void fail_all(const std::string& reason);

  std::shared_ptr<Worker> worker_;
  std::string name_;
  std::string lanes_;
  std::shared_ptr<Channel> channel_;  // only for the worker's thread

  std::mutex mutex_;
  std::condition_variable window_opened_;
  // Guarded by mutex_.
  std::uint64_t next_tag_ = 0;
  std::map<std::uint64_t, std::promise<Reply>> unanswered_;
  std::optional<std::string> loss_;
};

}  // namespace hotrow::transport
