// A UcxChannel carries messages over one UCX endpoint. It restores their order, since UCX lets
// small ones overtake large ones, and splits long heads, since UCX limits a header to a few KiB.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "transport/channel.h"
#include "transport/progress_thread.h"
#include "transport/ucx/lanes.h"
#include "transport/ucx/ucx_worker.h"

struct ucp_ep;

namespace hotrow::transport {

// Each end makes one, hands its offer() to the other, and connects to the offer that it gets.
class UcxChannel final : public Channel, public std::enable_shared_from_this<UcxChannel> {
 public:
  // Has the worker pass incoming frames to its channels.
  static void receive_on(UcxWorker& ucx);

  // The channel lives until it has been closed and UCX has let go of all of its transfers.
  static std::shared_ptr<UcxChannel> make(ProgressThread& progress, const UcxScope& scope,
                                          Callbacks callbacks);
  UcxChannel(ProgressThread& progress, UcxWorker& ucx, Callbacks callbacks);

  // Returns UCX's version, this end's address, and a secret that lets frames into this channel.
  std::string offer() const;
  // Throws Unavailable.
  void connect(const std::string& offer);
  void send(std::uint64_t tag, const Reply& content) override;

  // The lanes are known only once the channel is connected.
  const Lanes& lanes() const { return lanes_; }
  bool supports_cuda() const { return ucx_.supports_cuda_; }

 private:
  struct Callback;
  struct Frame;
  struct Transfer;
  struct Incoming {
    Envelope envelope;
    Reply content;
    std::size_t head_missing = 0;
    bool payload_missing = false;
  };

  void stop_transfers() override;
  void close_endpoint();
  void send_frame(const Frame& frame, std::string_view head_part, const Buffer& payload);
  const Incoming& accept_frame(const Frame& frame, std::string_view head_part);
  void fetch_payload(std::uint64_t sequence, Buffer landing, void* descriptor);
  void finish_payload(std::uint64_t sequence, const Buffer& payload);
  void deliver_complete();

  ProgressThread& progress_;
  UcxWorker& ucx_;
  std::uint64_t own_key_;
  std::uint64_t peer_key_ = 0;
  ucp_ep* endpoint_ = nullptr;
  Lanes lanes_;
  std::uint64_t next_to_send_ = 0;
  std::uint64_t next_to_deliver_ = 0;
  std::map<std::uint64_t, Incoming> incoming_;
};

}  // namespace hotrow::transport
