// A Link is one end of a connection. It begins on a socket, which carries the handshake and stays
// open to show the peer's death. Later messages go through shared memory or over UCX, if the ends
// agree on either. A listener that declines one offer may be made another:
//
//   connector: its offer, or nothing              listener: its answer, or an error
//   connector, by the new way: its GPU preference  listener, by the new way: its GPU preference
//
// Only the progress thread may use a link. Its owner must close it before letting go of it.

#pragma once

#include <memory>
#include <string>

#include "transport/socket/socket_channel.h"

namespace hotrow::transport {

class Invitation;
class LocalChannel;
class UcxChannel;
struct LocalEnd;

class Link : public std::enable_shared_from_this<Link> {
 public:
  // The callbacks may let go of the link. `is_accepted` is true at the listener's end.
  Link(ProgressThread& progress, Socket socket, bool is_accepted, Channel::Callbacks callbacks);

  const Socket& socket() const { return socket_.socket(); }
  void trust_peer() { socket_.trust_peer(); }

  // These throw if memory cannot be shared. The connector's offer is empty unless the peer is on
  // this machine. The listener's answer is true for the confirmation, after which each end
  // switches.
  std::string offer_shared_memory();
  bool answer_shared_memory(const std::string& offer);
  std::string confirm_shared_memory();
  void switch_to_shared_memory();
  // Lets go of what an offer has left, if it has come to nothing.
  void give_up_shared_memory();
  static bool offers_shared_memory(const std::string& offer);

  // These throw if UCX cannot be used. Messages go over it from connect_ucx() on. The connector's
  // offer is empty where the socket serves as well, and any other is for the listener to answer.
  std::string offer_ucx();
  std::string answer_ucx(const std::string& offer);
  void connect_ucx(const std::string& offer);

  // Over UCX, payloads may be in GPU memory once each end has heard that the other prefers that.
  std::string gpu_preference() const;
  void set_peer_gpu_preference(const std::string& preference);
  PayloadMemory payload_memory() const;

  void send(std::uint64_t tag, const Reply& content) { channel_->send(tag, content); }
  // Whether a send takes no longer for a large payload that is in payload_memory().
  bool sends_briefly() const;
  void close(const std::string& reason);

  // Returns what carries the messages, such as "ucx:rc_mlx5/mlx5_0:1", "shm" or "socket".
  std::string transport() const;
  // Logs, once in a process for each text, what carries messages to another machine, and
  // whether a GPU's payloads pass through host memory.
  void announce() const;

 private:
  Channel::Callbacks channel_callbacks();
  void on_socket_closed(const std::string& reason);
  void keep_local_end(LocalEnd end);
  std::string open_ucx(UcxWay way);
  // Returns why payloads would pass through host memory, or "" if UCX should take GPU memory.
  std::string reason_to_stage() const;

  ProgressThread& progress_;
  bool is_accepted_;
  Channel::Callbacks callbacks_;
  bool is_open_ = true;
  SocketChannel socket_;
  std::shared_ptr<Invitation> invitation_;
  // Nothing is read from this until it has become the channel.
  std::shared_ptr<LocalEnd> local_end_;
  std::shared_ptr<LocalChannel> local_;
  std::shared_ptr<UcxChannel> ucx_;
  Channel* channel_ = &socket_;
  bool moves_gpu_memory_ = false;
};

}  // namespace hotrow::transport
