#include "transport/socket/socket_channel.h"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "host/base/require.h"

namespace hotrow::transport {
namespace {

constexpr std::size_t kMaxUntrustedHeadBytes = 1024;
// One peer gets this many reads before the others have their turn.
constexpr int kReadsPerTurn = 16;
constexpr std::size_t kDroppedBytesPerRead = std::size_t{256} << 10;

msghdr message_of(std::array<iovec, 3>& parts) {
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return message;
}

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

void SocketChannel::send(std::uint64_t tag, const Reply& content) {
  if (!is_open()) return;
  outgoing_.push_back({{.envelope = Envelope::of(tag, content)}, content});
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
    const msghdr message = message_of(parts);
    const ssize_t written = sendmsg(socket_.descriptor(), &message, MSG_NOSIGNAL);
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
    msghdr message = message_of(parts);
    const ssize_t count = recvmsg(socket_.descriptor(), &message, 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) return close(count == 0 ? "the peer hung up" : system_error_text());
    incoming_.bytes_moved += static_cast<std::size_t>(count);
    require(incoming_.header.magic == Header().magic, "the peer is not hotrow");
    if (incoming_.bytes_moved == sizeof(Header)) open_incoming();
    if (incoming_.bytes_moved == incoming_.size()) {
      Transfer whole = std::exchange(incoming_, {});
      deliver(whole.header.envelope.tag, std::move(whole.content));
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
