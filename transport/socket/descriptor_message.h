// A DescriptorMessage is what sendmsg() and recvmsg() take, with room to pass one descriptor over a
// Unix socket.

#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <span>

namespace hotrow::transport {

class DescriptorMessage {
 public:
  // `parts` must outlive the message.
  explicit DescriptorMessage(std::span<iovec> parts) {
    header_.msg_iov = parts.data();
    header_.msg_iovlen = parts.size();
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  // Sends the parts, and the descriptor unless it is -1. Returns what sendmsg() does.
  ssize_t send(int socket, int descriptor) {
    if (descriptor >= 0) {
      use_control();
      cmsghdr* const passed = CMSG_FIRSTHDR(&header_);
      passed->cmsg_len = control_.size();
      passed->cmsg_level = SOL_SOCKET;
      passed->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(passed), &descriptor, sizeof descriptor);
    }
    return sendmsg(socket, &header_, MSG_NOSIGNAL);
  }

  // Returns what recvmsg() does. It sets `descriptor` to one that the caller must close, or to -1.
  ssize_t receive(int socket, int& descriptor) {
    use_control();
    const ssize_t count = recvmsg(socket, &header_, MSG_CMSG_CLOEXEC);
    const cmsghdr* const passed = count < 0 ? nullptr : CMSG_FIRSTHDR(&header_);
    descriptor = -1;
    if (passed != nullptr && passed->cmsg_level == SOL_SOCKET && passed->cmsg_type == SCM_RIGHTS)
      std::memcpy(&descriptor, CMSG_DATA(passed), sizeof descriptor);
    return count;
  }

 private:
  void use_control() {
    header_.msg_control = control_.data();
    header_.msg_controllen = control_.size();
  }

  // With no padding, the kernel cannot pass a second descriptor, which would never be closed.
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control_{};
  msghdr header_{};
};

}  // namespace hotrow::transport
