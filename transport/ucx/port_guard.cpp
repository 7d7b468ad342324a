#include "transport/ucx/port_guard.h"

#include <linux/filter.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <ucs/async/async_fwd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "host/core/errors.h"
#include "host/core/log.h"
#include "host/core/parse.h"

namespace hotrow::transport {
namespace {

// This process's descriptors of listening sockets, by inode.
std::map<ino_t, int> listening_sockets() {
  std::map<ino_t, int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = parse_number<int>(entry.path().filename().string()).value_or(-1);
    int is_listening = 0;
    socklen_t length = sizeof is_listening;
    struct stat facts{};
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &length) == 0 &&
        is_listening != 0 && fstat(descriptor, &facts) == 0) {
      found.emplace(facts.st_ino, descriptor);
    }
  }
  return found;
}

// This asks for the events that UCX waits for already, which fails for any other descriptor.
bool is_watched_by_ucx(int descriptor) {
  return ucs_async_modify_handler(descriptor, UCS_EVENT_SET_EVREAD | UCS_EVENT_SET_EVERR) == UCS_OK;
}

bool is_still_open(ino_t inode, int descriptor) {
  struct stat facts{};
  return fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) && facts.st_ino == inode;
}

}  // namespace

// UCX has no call that gives its sockets, so they are found as those that are new.
PortGuard::PortGuard(const std::function<void()>& make_worker) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const std::map<ino_t, int> before = listening_sockets();
  make_worker();
  for (const auto& [inode, descriptor] : listening_sockets()) {
    if (!before.contains(inode) && is_watched_by_ucx(descriptor))
      sockets_.emplace(inode, descriptor);
  }
  close_ports();
}

bool PortGuard::has_lost_a_port() const {
  return !std::ranges::all_of(
      sockets_, [](const auto& each) { return is_still_open(each.first, each.second); });
}

void PortGuard::open_ports() const {
  const int unused = 0;
  for (const auto& [inode, socket] : sockets_) {
    if (!is_still_open(inode, socket)) continue;
    if (setsockopt(socket, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused) != 0)
      log_warning("cannot open UCX's port: " + system_error_text());
  }
}

// Connections that were made earlier are sockets of their own, which the filter does not touch.
void PortGuard::close_ports() const {
  sock_filter keep_nothing = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &keep_nothing};
  for (const auto& [inode, socket] : sockets_) {
    if (!is_still_open(inode, socket)) continue;
    if (setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0)
      log_warning("cannot close UCX's port to strangers: " + system_error_text());
  }
}

PortGuard::Opening::Opening(PortGuard& guard) : guard_(guard) {
  if (guard_.openings_++ == 0) guard_.open_ports();
}

PortGuard::Opening::~Opening() {
  if (--guard_.openings_ == 0) guard_.close_ports();
}

}  // namespace hotrow::transport
