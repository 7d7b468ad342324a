#include "transport/socket/socket_channel.h"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "host/base/require.h"
#include "transport/socket/descriptor_message.h"

namespace hotrow::transport {
namespace {

constexpr std::size_t kMaxUntrustedHeadBytes = 1024;
// One peer gets this many reads before the others have their turn.
constexpr int kReadsPerTurn = 16;
constexpr std::size_t kDroppedBytesPerRead = std::size_t{256} << 10;

}  // namespace

std::array<iovec, 3> SocketChannel::Transfer::remainder() {
  auto& [head, payload] = content.message;
  std::array<iovec, 3> parts{
      {{&header, sizeof header}, {head.data(), head.size()}, {payload.data(), payload.size()}}};
  std::size_t to_skip = bytes_moved;
  for (iovec& part : parts) {
    const std::size_t skipped = std::min(to_skip, part.iov_len);
    if (part.iov_base != nullptr) part.iov_base = static_cast<char*>(part.iov_base) + skipped;
    part.iov_len -= skipped;
    to_skip -= skipped;
  }
  if (payload.is_dropped()) {
    thread_local std::vector<char> unwanted(kDroppedBytesPerRead);
    parts.back() = {unwanted.data(), std::min(unwanted.size(), parts.back().iov_len)};
  }
  return parts;
}

std::size_t SocketChannel::Transfer::size() const {
  return sizeof header + content.message.head.size() + content.message.payload.size();
}

SocketChannel::SocketChannel(ProgressThread& progress, Socket socket, Callbacks callbacks)
    : Channel(std::move(callbacks)),
      progress_(progress),
      socket_(std::move(socket)),
      watch_(progress, socket_.descriptor(), [this] { on_ready(); }) {}

void SocketChannel::stop_transfers() { watch_.set(ProgressThread::Watch::kNothing); }

void SocketChannel::send(std::uint64_t tag, const Reply& content, FileDescriptor descriptor) {
  if (!is_open()) return;
  outgoing_.push_back({{.envelope = Envelope::of(tag, content)}, content, std::move(descriptor)});
  write_some();
}

void SocketChannel::on_ready() {
  try {
    // Reading comes first, since a peer that has gone may have sent a last message.
    read_some();
    write_some();
  } catch (const std::exception& error) {
    close(error.what());
  }
}

void SocketChannel::write_some() {
  while (is_open() && !outgoing_.empty()) {
    Transfer& first = outgoing_.front();
    std::array<iovec, 3> parts = first.remainder();
    const ssize_t written = DescriptorMessage(parts).send(
        socket_.descriptor(), first.bytes_moved == 0 ? first.descriptor.get() : -1);
    // A peer that has gone may have sent last messages, after which reading closes the channel.
    if (written < 0 && errno == EPIPE) return outgoing_.clear();
    if (written < 0 && errno != EAGAIN) return close(system_error_text());
    if (written > 0) first.bytes_moved += static_cast<std::size_t>(written);
    if (first.bytes_moved != first.size()) return watch_.set(ProgressThread::Watch::kInputAndRoom);
    outgoing_.pop_front();
  }
  if (is_open()) watch_.set(ProgressThread::Watch::kInput);
}

void SocketChannel::read_some() {
  for (int turn = 0; turn < kReadsPerTurn && is_open(); ++turn) {
    std::array<iovec, 3> parts = incoming_.remainder();
    int descriptor = -1;
    const ssize_t count = DescriptorMessage(parts).receive(socket_.descriptor(), descriptor);
    if (descriptor >= 0) incoming_.descriptor = FileDescriptor(descriptor);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) return close(count == 0 ? "the peer hung up" : system_error_text());
    incoming_.bytes_moved += static_cast<std::size_t>(count);
    require(incoming_.header.magic == Header().magic, "the peer is not hotrow");
    if (incoming_.bytes_moved == sizeof(Header)) open_incoming();
    if (incoming_.bytes_moved == incoming_.size()) {
      Transfer whole = std::exchange(incoming_, {});
      delivered_descriptor_ = std::move(whole.descriptor);
      deliver(whole.header.envelope.tag, std::move(whole.content));
      delivered_descriptor_ = {};
    }
  }
}

void SocketChannel::open_incoming() {
  const Envelope& envelope = incoming_.header.envelope;
  require(
      is_trusted_ || (envelope.head_size <= kMaxUntrustedHeadBytes && envelope.payload_size == 0),
      "a message is too large for a peer that has not shown the token");
  incoming_.content = envelope.open();
  incoming_.content.message.payload = progress_.landing_buffer(envelope.payload_size, false);
}

}  // namespace hotrow::transport
