// Both ends of a connection see requests and replies in these forms, whatever carries them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <stop_token>
#include <string>

#include "host/base/deadline.h"
#include "host/base/errors.h"
#include "host/base/interruption.h"
#include "host/base/message.h"

namespace hotrow::transport {

// How many requests a connection may have unanswered. A listener hangs up on a sender with more.
inline constexpr std::size_t kWindow = 8;

// A message, or an error whose text is the message's head.
struct Reply {
  Message message{};
  std::optional<ErrorCode> error{};
  // Whether this end made the reply, in place of one that a broken connection will never bring.
  bool is_lost = false;

  static Reply failure(const std::exception& cause) { return {{cause.what()}, code_of(cause)}; }
  static Reply loss(const std::string& reason) { return {{reason}, ErrorCode::kUnavailable, true}; }
};

// No two connections in a process have the same id.
using ConnectionId = std::uint64_t;
ConnectionId new_connection_id();

struct Request {
  ConnectionId connection = 0;
  Message message;
  PayloadMemory reply_memory;
  // Call it once, from any thread. It does nothing if the connection has closed.
  std::function<void(Reply)> respond;
  Clock::time_point arrived = Clock::now();
};

// After this error, the request may or may not have been carried out.
class ConnectionLost : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

// The asking end of a connection. Thread-safe. Requests are handled in the order they were made.
class Requester {
 public:
  virtual ~Requester() = default;

  // Sends a request without waiting. The caller must have fewer than kWindow unanswered.
  virtual std::future<Reply> request(Message message) = 0;
  virtual PayloadMemory payload_memory() const = 0;
  // Returns what carries the messages, such as "socket".
  virtual std::string transport() const = 0;
};

Cancelled cancelled_wait(const std::string& peer);
Timeout no_answer(const std::string& peer, const Deadline& deadline);

// Returns the reply's message. Throws ConnectionLost or the reply's error, naming the peer.
Message message_of(Reply reply, const std::string& peer);
// Waits for a reply and does the same. It can also throw Timeout and Cancelled.
Message await_reply(const std::shared_future<Reply>& reply, const std::string& peer,
                    const Deadline& deadline, const std::stop_token& cancel = {});

}  // namespace hotrow::transport
