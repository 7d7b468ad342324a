#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <map>

namespace hotrow::transport {

// A UCX worker listens on a TCP port of its own. It checks no token there, and aborts the process
// on bytes that begin as its protocol does and then go wrong. This has the kernel drop every
// attempt to connect to that port, except while a peer that has shown the token is connecting.
class PortGuard {
 public:
  // Guards the ports that `make_worker` has UCX open.
  explicit PortGuard(const std::function<void()>& make_worker);

  // UCX closes a port for good if it cannot accept a connection there, as when the process is out
  // of descriptors. No further peer can then reach that worker over TCP.
  bool has_lost_a_port() const;

  // The ports take connections for as long as one of these exists.
  class Opening {
   public:
    explicit Opening(PortGuard& guard);
    Opening(const Opening&) = delete;
    Opening& operator=(const Opening&) = delete;
    ~Opening();

   private:
    PortGuard& guard_;
  };

 private:
  void open_ports() const;
  void close_ports() const;

  // The descriptors by inode. UCX owns them, so one may have been closed and given to another
  // socket.
  std::map<ino_t, int> sockets_;
  std::size_t openings_ = 0;
};

}  // namespace hotrow::transport
