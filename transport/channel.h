// A Channel carries whole messages, in order, both ways. Only the progress thread may use it.

#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "transport/request.h"

namespace hotrow::transport {

class Channel {
 public:
  // A callback may close the channel, but must not destroy it.
  struct Callbacks {
    // `tag` pairs a reply with its request. An exception closes the channel.
    std::function<void(std::uint64_t tag, Reply content)> on_message;
    // Called once, and nothing is called after it.
    std::function<void(const std::string& reason)> on_close;
  };

  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  // Does nothing once the channel has closed.
  virtual void send(std::uint64_t tag, const Reply& content) = 0;
  // Cancels what is in flight.
  void close(const std::string& reason);
  bool is_open() const { return is_open_; }

 protected:
  // What a receiver has to know of a message before its bytes come.
  struct Envelope {
    static Envelope of(std::uint64_t tag, const Reply& content);
    // Returns a message with room for its head and no payload yet. Throws if it is too large.
    Reply open() const;

    std::uint64_t tag = 0;
    std::uint64_t payload_size = 0;
    std::uint32_t head_size = 0;
    std::uint32_t error = 0;  // an ErrorCode, or 0
  };

  explicit Channel(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  void deliver(std::uint64_t tag, Reply content);

 private:
  // Called once, as the channel closes.
  virtual void stop_transfers() = 0;

  Callbacks callbacks_;
  bool is_open_ = true;
};

}  // namespace hotrow::transport
