#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "transport/request.h"
#include "transport/worker.h"

namespace hotrow::transport {

// One UCX endpoint, carrying whole messages in order in both directions. UCX itself lets small
// messages overtake large ones, and limits a header to a few KiB. Only for the worker's thread.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  struct Callbacks {
    // `tag` pairs a reply with its request.
    std::function<void(std::uint64_t tag, Reply content)> on_message;
    // Called once, and nothing is called after it.
    std::function<void(const std::string& reason)> on_close;
  };

  // Has the worker pass incoming frames to its channels.
  static void receive_on(Worker& worker);

  // `parameters` say whom to connect to, or which request to accept.
  static std::shared_ptr<Channel> open(Worker& worker, ucp_ep_params_t parameters,
                                       Callbacks callbacks);
  Channel(Worker& worker, Callbacks callbacks)
      : worker_(worker), callbacks_(std::move(callbacks)) {}

  // Until then the peer may send only short heads, so a stranger cannot make this end allocate.
  void trust_peer() { trusted_ = true; }

  void send(std::uint64_t tag, const Reply& content);
  // Cancels what is in flight. Each transfer keeps its buffer until UCX lets go of it.
  void close(const std::string& reason);

  std::string lanes() const;

 private:
  struct Frame;
  struct Transfer;
  struct Incoming {
    std::uint64_t tag = 0;
    Reply content;
    std::size_t head_missing = 0;
    std::size_t payload_size = 0;
    bool payload_missing = false;
  };

  static ucs_status_t on_frame(void* worker, const void* header, std::size_t header_size,
                               void* data, std::size_t size, const ucp_am_recv_param_t* details);
  void send_frame(const Frame& frame, std::string_view head_part, const Buffer& payload);
  Incoming& accept_frame(std::string_view header, std::uint64_t& sequence);
  void fetch_payload(std::uint64_t sequence, Buffer landing, void* descriptor);
  void finish_payload(std::uint64_t sequence, const Buffer& payload);
  void deliver_complete();
  static void track(std::unique_ptr<Transfer> transfer, ucs_status_ptr_t started);

  Worker& worker_;
  Callbacks callbacks_;
  ucp_ep_h endpoint_ = nullptr;
  bool open_ = true;
  bool trusted_ = false;
  std::uint64_t next_to_send_ = 0;
  std::uint64_t next_to_deliver_ = 0;
  std::map<std::uint64_t, Incoming> incoming_;
};

}  // namespace hotrow::transport
