#include "transport/ucx/ucx_channel.h"

#include <fmt/format.h>

#include <cstring>
#include <mutex>

#include "host/base/random.h"
#include "host/base/require.h"
#include "transport/ucx/context.h"

namespace hotrow::transport {
namespace {

constexpr unsigned kMessageId = 1;

// Starts an offer, and is followed by the worker's address.
struct OfferHeader {
  std::uint64_t key = 0;
  UcxRelease release = ucx_release();
};

void state_memory_type(ucp_request_param_t& parameters, const Buffer& buffer) {
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.memory_type = buffer.on_gpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

// Keeps a buffer from being used again or freed, for as long as the process lives.
void keep_forever(const Buffer& buffer) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<Buffer>;
  const std::lock_guard lock(mutex);
  kept->push_back(buffer);
}

}  // namespace

// Starts each active message's header, and is followed by a part of the head. A message is one
// frame unless its head is too long; the first carries the payload.
struct UcxChannel::Frame {
  std::uint64_t key = 0;
  std::uint64_t sequence = 0;
  Envelope envelope{};
  std::uint32_t head_offset = 0;
  std::uint32_t is_from_gpu = 0;
};

// Keeps alive all that a UCX operation uses, until its callback.
struct UcxChannel::Transfer {
  explicit Transfer(std::shared_ptr<UcxChannel> owner) : channel(std::move(owner)) {
    ++channel->ucx_.operations_;
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { --channel->ucx_.operations_; }

  ucp_request_param_t parameters() {
    ucp_request_param_t made{};
    made.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    made.user_data = this;
    made.cb.send = on_complete;
    return made;
  }

  static void track(std::unique_ptr<Transfer> transfer, ucs_status_ptr_t started) {
    if (UCS_PTR_IS_PTR(started)) {
      std::ignore = transfer.release();  // on_complete takes it back.
    } else {
      transfer->finish(UCS_PTR_STATUS(started));
    }
  }

  static void on_complete(void* request, ucs_status_t status, void* self) {
    const std::unique_ptr<Transfer> transfer(static_cast<Transfer*>(self));
    ucp_request_free(request);
    transfer->finish(status);
  }

  void finish(ucs_status_t status) const {
    if (status != UCS_OK) channel->close(ucs_status_string(status));
    if (channel->is_open()) {
      if (on_success) on_success();
    } else if (payload.size() != 0 && channel->lanes_.exposes_memory()) {
      // A stalled peer may yet wake, and would take the buffer's next contents for this payload.
      keep_forever(payload);
    }
  }

  std::shared_ptr<UcxChannel> channel;
  std::string header;
  Buffer payload;
  std::function<void()> on_success;
};

// UCX calls these functions, and no exception may unwind through it.
struct UcxChannel::Callback {
  static void on_error(void* channel, ucp_ep_h /*endpoint*/, ucs_status_t status) {
    static_cast<UcxChannel*>(channel)->close(ucs_status_string(status));
  }

  static ucs_status_t on_frame(void* ucx, const void* header, std::size_t header_size, void* data,
                               std::size_t size, const ucp_am_recv_param_t* details) {
    Frame frame;
    if (header_size < sizeof frame) return UCS_OK;
    std::memcpy(&frame, header, sizeof frame);
    const auto& channels = static_cast<UcxWorker*>(ucx)->channels_;
    const auto found = channels.find(frame.key);
    if (found == channels.end() || !found->second->is_open()) return UCS_OK;
    UcxChannel& channel = *found->second;
    try {
      const std::string_view whole(static_cast<const char*>(header), header_size);
      const Incoming& message = channel.accept_frame(frame, whole.substr(sizeof frame));
      if (size == 0) {
        channel.deliver_complete();
        return UCS_OK;
      }
      require(message.payload_missing && size == message.envelope.payload_size,
              "an unexpected payload");
      const bool is_rendezvous = (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
      Buffer landing = channel.progress_.landing_buffer(
          size, is_rendezvous && frame.is_from_gpu != 0 && channel.supports_cuda());
      // Where a rendezvous is not taken up, UCX tells the sender that it has ended.
      if (landing.is_dropped()) {
        channel.finish_payload(frame.sequence, landing);
        return UCS_OK;
      }
      if (is_rendezvous) {
        channel.fetch_payload(frame.sequence, std::move(landing), data);
        return UCS_INPROGRESS;
      }
      std::memcpy(landing.data(), data, size);
      channel.finish_payload(frame.sequence, landing);
    } catch (const std::exception& error) {
      channel.close(std::string("cannot take a message: ") + error.what());
    }
    return UCS_OK;
  }
};

void UcxChannel::receive_on(UcxWorker& ucx) {
  if (ucx.max_header_bytes_ <= sizeof(Frame))
    throw Unavailable("UCX's transports allow too short a header");
  ucp_am_handler_param_t parameters{};
  parameters.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                          UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  parameters.id = kMessageId;
  parameters.flags = UCP_AM_FLAG_WHOLE_MSG;
  parameters.cb = Callback::on_frame;
  parameters.arg = &ucx;
  check(ucp_worker_set_am_recv_handler(ucx.handle(), &parameters), "take a message handler");
}

std::shared_ptr<UcxChannel> UcxChannel::make(ProgressThread& progress, const UcxScope& scope,
                                             Callbacks callbacks) {
  UcxWorker& ucx = progress.ucx_worker(scope);
  auto channel = std::make_shared<UcxChannel>(progress, ucx, std::move(callbacks));
  ucx.channels_.emplace(channel->own_key_, channel);
  if (scope.way == UcxWay::kSharedMemory) ucx.retire();
  return channel;
}

UcxChannel::UcxChannel(ProgressThread& progress, UcxWorker& ucx, Callbacks callbacks)
    : Channel(std::move(callbacks)),
      progress_(progress),
      ucx_(ucx),
      own_key_(unpredictable_bits()) {}

std::string UcxChannel::offer() const {
  const OfferHeader header{own_key_};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + ucx_.address_;
}

void UcxChannel::connect(const std::string& offer) {
  OfferHeader header;
  if (offer.size() <= sizeof header) throw Unavailable("the peer gave no UCX address");
  std::memcpy(&header, offer.data(), sizeof header);
  if (header.release != ucx_release()) {
    throw Unavailable(fmt::format("the peer has UCX {}, and this process {}", header.release.text(),
                                  ucx_release().text()));
  }
  if (!is_open()) throw Unavailable("the peer hung up");
  peer_key_ = header.key;

  ucp_ep_params_t parameters{};
  parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                          UCP_EP_PARAM_FIELD_ERR_HANDLER;
  parameters.address = reinterpret_cast<const ucp_address_t*>(offer.data() + sizeof header);
  // Without this mode, the transfers to a dead peer could never be cancelled.
  parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  parameters.err_handler = {Callback::on_error, this};
  ucp_ep_h endpoint = nullptr;
  const ucs_status_t status = ucp_ep_create(ucx_.handle(), &parameters, &endpoint);
  if (status != UCS_OK) throw Unavailable(ucs_status_string(status));
  endpoint_ = endpoint;
  lanes_ = lanes_of(endpoint_);
  if (lanes_.needs_polling()) ++ucx_.channels_to_poll_;
}

void UcxChannel::stop_transfers() {
  // The connecting end may have made one endpoint fewer than its peer, and UCX would then pair each
  // later one with the one before.
  if (!ucx_.scope_.accepts && next_to_deliver_ == 0) ucx_.retire();
  // The endpoint closes later, since this may be running inside one of its own callbacks.
  progress_.post([self = shared_from_this()] { self->close_endpoint(); });
}

void UcxChannel::close_endpoint() {
  ucx_.channels_.erase(own_key_);
  incoming_.clear();
  if (endpoint_ == nullptr) return;
  if (lanes_.needs_polling()) --ucx_.channels_to_poll_;
  auto transfer = std::make_unique<Transfer>(shared_from_this());
  ucp_request_param_t parameters = transfer->parameters();
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
  Transfer::track(std::move(transfer), ucp_ep_close_nbx(endpoint_, &parameters));
}

void UcxChannel::send(std::uint64_t tag, const Reply& content) {
  const auto& [head, payload] = content.message;
  Frame frame{peer_key_, next_to_send_++, Envelope::of(tag, content), 0, payload.on_gpu() ? 1U : 0};
  do {
    if (!is_open()) return;
    const auto part =
        std::string_view(head).substr(frame.head_offset, ucx_.max_header_bytes_ - sizeof frame);
    send_frame(frame, part, frame.head_offset == 0 ? payload : Buffer{});
    frame.head_offset += static_cast<std::uint32_t>(part.size());
  } while (frame.head_offset < head.size());
}

void UcxChannel::send_frame(const Frame& frame, std::string_view head_part, const Buffer& payload) {
  auto transfer = std::make_unique<Transfer>(shared_from_this());
  transfer->header.assign(reinterpret_cast<const char*>(&frame), sizeof frame).append(head_part);
  transfer->payload = payload;
  ucp_request_param_t parameters = transfer->parameters();
  state_memory_type(parameters, payload);
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  // Only a rendezvous can go from one GPU's memory straight to another's.
  parameters.flags = payload.on_gpu() ? UCP_AM_SEND_FLAG_RNDV : 0;
  ucs_status_ptr_t started =
      ucp_am_send_nbx(endpoint_, kMessageId, transfer->header.data(), transfer->header.size(),
                      payload.data(), payload.size(), &parameters);
  Transfer::track(std::move(transfer), started);
}

const UcxChannel::Incoming& UcxChannel::accept_frame(const Frame& frame,
                                                     std::string_view head_part) {
  require(frame.sequence - next_to_deliver_ < kWindow, "the peer has too many in flight");
  auto found = incoming_.find(frame.sequence);
  if (found == incoming_.end()) {
    const Envelope& envelope = frame.envelope;
    Incoming first{envelope, envelope.open(), envelope.head_size, envelope.payload_size != 0};
    found = incoming_.emplace(frame.sequence, std::move(first)).first;
  }
  Incoming& message = found->second;
  std::string& head = message.content.message.head;
  require(head_part.size() <= message.head_missing &&
              frame.head_offset <= head.size() - head_part.size(),
          "its parts do not fit together");
  head.replace(frame.head_offset, head_part.size(), head_part);
  message.head_missing -= head_part.size();
  return message;
}

void UcxChannel::fetch_payload(std::uint64_t sequence, Buffer landing, void* descriptor) {
  auto transfer = std::make_unique<Transfer>(shared_from_this());
  transfer->payload = std::move(landing);
  transfer->on_success = [this, sequence, payload = transfer->payload] {
    finish_payload(sequence, payload);
  };
  ucp_request_param_t parameters = transfer->parameters();
  state_memory_type(parameters, transfer->payload);
  parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* self) {
    Transfer::on_complete(request, status, self);
  };
  ucs_status_ptr_t started = ucp_am_recv_data_nbx(
      ucx_.handle(), descriptor, transfer->payload.data(), transfer->payload.size(), &parameters);
  Transfer::track(std::move(transfer), started);
}

void UcxChannel::finish_payload(std::uint64_t sequence, const Buffer& payload) {
  const auto found = incoming_.find(sequence);
  if (found == incoming_.end()) return;
  found->second.content.message.payload = payload;
  found->second.payload_missing = false;
  deliver_complete();
}

void UcxChannel::deliver_complete() {
  while (is_open() && !incoming_.empty()) {
    const auto& [sequence, next] = *incoming_.begin();
    if (sequence != next_to_deliver_ || next.head_missing != 0 || next.payload_missing) return;
    Incoming message = std::move(incoming_.extract(incoming_.begin()).mapped());
    ++next_to_deliver_;
    deliver(message.envelope.tag, std::move(message.content));
  }
}

}  // namespace hotrow::transport
