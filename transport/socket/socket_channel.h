// A SocketChannel carries messages over a stream socket. Their payloads must be in host memory.

#pragma once

#include <sys/uio.h>

#include <array>
#include <deque>

#include "transport/channel.h"
#include "transport/progress_thread.h"
#include "transport/socket/socket.h"

namespace hotrow::transport {

class SocketChannel final : public Channel {
 public:
  SocketChannel(ProgressThread& progress, Socket socket, Callbacks callbacks);

  // Until it is trusted, a peer may send only short heads, so it cannot make this end allocate.
  void trust_peer() { is_trusted_ = true; }
  void send(std::uint64_t tag, const Reply& content) override { send(tag, content, {}); }
  // On a Unix socket, a message can take a descriptor along. The receiver may take that while the
  // message is being delivered, and otherwise it is closed.
  void send(std::uint64_t tag, const Reply& content, FileDescriptor descriptor);
  FileDescriptor take_descriptor() { return std::exchange(delivered_descriptor_, {}); }

  const Socket& socket() const { return socket_; }

 private:
  // Starts each message, and is followed by its head and then its payload.
  struct Header {
    std::array<char, 8> magic = {'h', 'o', 't', 'r', 'o', 'w', '/', '1'};
    Envelope envelope{};
  };

  // A message on its way in or out.
  struct Transfer {
    // Returns the parts that have yet to move, of which the first ones may be empty.
    std::array<iovec, 3> remainder();
    std::size_t size() const;

    Header header{};
    Reply content{};
    FileDescriptor descriptor{};
    std::size_t bytes_moved = 0;
  };

  void stop_transfers() override;
  void on_ready();
  void write_some();
  void read_some();
  void open_incoming();

  ProgressThread& progress_;
  Socket socket_;
  ProgressThread::Watch watch_;
  bool is_trusted_ = false;
  std::deque<Transfer> outgoing_;
  Transfer incoming_;
  FileDescriptor delivered_descriptor_;
};

}  // namespace hotrow::transport
