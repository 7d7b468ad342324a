#include "transport/channel.h"

#include <algorithm>
#include <cstring>

#include "transport/ucx_setup.h"

namespace hotrow::transport {
namespace {

constexpr unsigned kMessageId = 1;
constexpr std::uint32_t kMagic = 0x776f7268;  // "hrow"
constexpr std::size_t kMaxStrangerHeadBytes = 1024;

void expect_of_peer(bool holds, const char* problem) {
  if (!holds) throw InvalidArgument(problem);
}

void state_memory_type(ucp_request_param_t& parameters, const Buffer& buffer) {
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.memory_type = buffer.on_gpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

}  // namespace

// Starts each active message's header, and is followed by a part of the head. A message is one
// frame unless its head is too long; the first carries the payload.
struct Channel::Frame {
  std::uint32_t magic = kMagic;
  std::uint32_t error = 0;  // an ErrorCode, or 0
  std::uint64_t sequence = 0;
  std::uint64_t tag = 0;
  std::uint64_t payload_size = 0;
  std::uint32_t head_size = 0;
  std::uint32_t head_offset = 0;
};

// Keeps alive all that a UCX operation uses, until its callback.
struct Channel::Transfer {
  explicit Transfer(std::shared_ptr<Channel> owner)
      : channel(std::move(owner)), busy(channel->worker_) {}

  ucp_request_param_t parameters() {
    ucp_request_param_t made{};
    made.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    made.user_data = this;
    made.cb.send = on_complete;
    return made;
  }

  static void on_complete(void* request, ucs_status_t status, void* self) {
    const std::unique_ptr<Transfer> transfer(static_cast<Transfer*>(self));
    ucp_request_free(request);
    transfer->finish(status);
  }

  void finish(ucs_status_t status) const {
    if (status != UCS_OK) {
      channel->close(ucs_status_string(status));
    } else if (receiving) {
      channel->finish_payload(*receiving, payload);
    }
  }

  std::shared_ptr<Channel> channel;
  Worker::Busy busy;
  std::string header;
  Buffer payload;
  std::optional<std::uint64_t> receiving;  // the sequence number that `payload` is for
};

void Channel::receive_on(Worker& worker) {
  expect_of_peer(worker.max_header_bytes() > sizeof(Frame),
                 "UCX's transports allow too short a header");
  ucp_am_handler_param_t parameters{};
  parameters.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                          UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  parameters.id = kMessageId;
  parameters.flags = UCP_AM_FLAG_WHOLE_MSG;
  parameters.cb = on_frame;
  parameters.arg = &worker;
  check(ucp_worker_set_am_recv_handler(worker.handle(), &parameters), "take a message handler");
}

std::shared_ptr<Channel> Channel::open(Worker& worker, ucp_ep_params_t parameters,
                                       Callbacks callbacks) {
  auto channel = std::make_shared<Channel>(worker, std::move(callbacks));
  // Without this mode a dead peer goes unnoticed, and its transfers can never be cancelled.
  parameters.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  parameters.err_handler.arg = channel.get();
  parameters.err_handler.cb = [](void* self, ucp_ep_h /*endpoint*/, ucs_status_t status) {
    static_cast<Channel*>(self)->close(ucs_status_string(status));
  };
  const ucs_status_t status = ucp_ep_create(worker.handle(), &parameters, &channel->endpoint_);
  if (status != UCS_OK) throw ConnectionLost(ucs_status_string(status));
  worker.channels().emplace(channel->endpoint_, channel);
  return channel;
}

std::string Channel::lanes() const { return open_ ? describe_lanes(endpoint_) : "closed"; }

void Channel::track(std::unique_ptr<Transfer> transfer, ucs_status_ptr_t started) {
  if (UCS_PTR_IS_PTR(started)) {
    std::ignore = transfer.release();  // Transfer::on_complete takes it back.
  } else {
    transfer->finish(UCS_PTR_STATUS(started));
  }
}

void Channel::close(const std::string& reason) {
  if (!std::exchange(open_, false)) return;
  // Later, since this may be running inside one of the endpoint's own callbacks.
  worker_.post([self = shared_from_this()] {
    self->worker_.channels().erase(self->endpoint_);
    self->incoming_.clear();
    self->callbacks_ = {};
    auto transfer = std::make_unique<Transfer>(self);
    ucp_request_param_t parameters = transfer->parameters();
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
    track(std::move(transfer), ucp_ep_close_nbx(self->endpoint_, &parameters));
  });
  callbacks_.on_close(reason);
}

void Channel::send(std::uint64_t tag, const Reply& content) {
  const std::string_view head = content.message.head;
  Frame frame{.error = content.error ? static_cast<std::uint32_t>(*content.error) : 0,
              .sequence = next_to_send_++,
              .tag = tag,
              .payload_size = content.message.payload.size(),
              .head_size = static_cast<std::uint32_t>(head.size())};
  do {
    const auto part = head.substr(frame.head_offset, worker_.max_header_bytes() - sizeof frame);
    send_frame(frame, part, frame.head_offset == 0 ? content.message.payload : Buffer{});
    frame.head_offset += static_cast<std::uint32_t>(part.size());
  } while (frame.head_offset < head.size());
}

void Channel::send_frame(const Frame& frame, std::string_view head_part, const Buffer& payload) {
  if (!open_) return;
  auto transfer = std::make_unique<Transfer>(shared_from_this());
  transfer->header.assign(reinterpret_cast<const char*>(&frame), sizeof frame).append(head_part);
  transfer->payload = payload;
  ucp_request_param_t parameters = transfer->parameters();
  state_memory_type(parameters, payload);
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  // Only a rendezvous can go from one GPU's memory straight to another's.
  parameters.flags = UCP_AM_SEND_FLAG_REPLY | (payload.on_gpu() ? UCP_AM_SEND_FLAG_RNDV : 0);
  ucs_status_ptr_t started =
      ucp_am_send_nbx(endpoint_, kMessageId, transfer->header.data(), transfer->header.size(),
                      payload.data(), payload.size(), &parameters);
  track(std::move(transfer), started);
}

ucs_status_t Channel::on_frame(void* worker, const void* header, std::size_t header_size,
                               void* data, std::size_t size, const ucp_am_recv_param_t* details) {
  auto& channels = static_cast<Worker*>(worker)->channels();
  if ((details->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) == 0) return UCS_OK;
  const auto found = channels.find(details->reply_ep);
  if (found == channels.end() || !found->second->open_) return UCS_OK;
  Channel& channel = *found->second;
  try {
    std::uint64_t sequence = 0;
    const Incoming& message =
        channel.accept_frame({static_cast<const char*>(header), header_size}, sequence);
    if (size == 0) {
      channel.deliver_complete();
      return UCS_OK;
    }
    expect_of_peer(message.payload_missing && size == message.payload_size,
                   "an unexpected payload");
    const bool rendezvous = (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    Buffer landing = channel.worker_.landing_buffer(size, rendezvous);
    if (rendezvous) {
      channel.fetch_payload(sequence, std::move(landing), data);
      return UCS_INPROGRESS;
    }
    std::memcpy(landing.data(), data, size);
    channel.finish_payload(sequence, landing);
  } catch (const std::exception& error) {
    channel.close(std::string("cannot take a message: ") + error.what());
  }
  return UCS_OK;
}

Channel::Incoming& Channel::accept_frame(std::string_view header, std::uint64_t& sequence) {
  Frame frame;
  expect_of_peer(header.size() >= sizeof frame, "its header is too short");
  std::memcpy(&frame, header.data(), sizeof frame);
  header.remove_prefix(sizeof frame);
  expect_of_peer(frame.magic == kMagic, "the peer is not hotrow");
  expect_of_peer(frame.sequence - next_to_deliver_ < kWindow, "the peer has too many in flight");
  expect_of_peer(frame.head_size <= (trusted_ ? kMaxHeadBytes : kMaxStrangerHeadBytes) &&
                     frame.payload_size <= (trusted_ ? kMaxPayloadBytes : 0),
                 "it is too large");

  sequence = frame.sequence;
  const auto [entry, is_new] = incoming_.try_emplace(sequence);
  Incoming& message = entry->second;
  std::string& head = message.content.message.head;
  if (is_new) {
    message.tag = frame.tag;
    if (frame.error != 0) message.content.error = static_cast<ErrorCode>(frame.error);
    head.resize(frame.head_size);
    message.head_missing = frame.head_size;
    message.payload_size = frame.payload_size;
    message.payload_missing = frame.payload_size != 0;
  }
  expect_of_peer(
      header.size() <= message.head_missing && frame.head_offset <= head.size() - header.size(),
      "its parts do not fit together");
  head.replace(frame.head_offset, header.size(), header);
  message.head_missing -= header.size();
  return message;
}

void Channel::fetch_payload(std::uint64_t sequence, Buffer landing, void* descriptor) {
  auto transfer = std::make_unique<Transfer>(shared_from_this());
  transfer->payload = std::move(landing);
  transfer->receiving = sequence;
  ucp_request_param_t parameters = transfer->parameters();
  state_memory_type(parameters, transfer->payload);
  parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* self) {
    Transfer::on_complete(request, status, self);
  };
  ucs_status_ptr_t started =
      ucp_am_recv_data_nbx(worker_.handle(), descriptor, transfer->payload.data(),
                           transfer->payload.size(), &parameters);
  track(std::move(transfer), started);
}

void Channel::finish_payload(std::uint64_t sequence, const Buffer& payload) {
  const auto found = incoming_.find(sequence);
  if (found == incoming_.end()) return;
  found->second.content.message.payload = payload;
  found->second.payload_missing = false;
  deliver_complete();
}

void Channel::deliver_complete() {
  while (open_ && !incoming_.empty()) {
    const auto& [sequence, next] = *incoming_.begin();
    if (sequence != next_to_deliver_ || next.head_missing != 0 || next.payload_missing) return;
    Incoming message = std::move(incoming_.extract(incoming_.begin()).mapped());
    ++next_to_deliver_;
    try {
      callbacks_.on_message(message.tag, std::move(message.content));
    } catch (const std::exception& error) {
      close(error.what());  // It must not unwind through UCX.
    }
  }
}

}  // namespace hotrow::transport
