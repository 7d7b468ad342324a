// Lanes are the transports and devices that UCX has chosen for one endpoint.

#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

namespace hotrow::transport {

class Lanes {
 public:
  Lanes() = default;
  // Each name is "transport/device", as in "rc_mlx5/mlx5_0:1".
  explicit Lanes(std::set<std::string> names) : names_(std::move(names)) {}

  std::string text() const;

  bool has_rdma() const;
  // EFA's transport raises no event when a message arrives.
  bool needs_polling() const { return has_any_of({"srd"}); }
  // Whether the peer copies to and from this process's memory itself, with no way to revoke that.
  // It may then go on with a transfer that this end has cancelled.
  bool exposes_memory() const { return has_any_of({"cuda_ipc", "cma", "knem", "xpmem"}); }
  // Whether GPU memory crosses in one piece, given the RDMA cards that can reach it. On other lanes
  // UCX copies it a few KiB at a time, and waits for the GPU after each.
  bool is_fast_for_gpu_memory(const std::set<std::string>& gpu_direct_cards) const;

 private:
  bool has_any_of(std::initializer_list<std::string_view> transports) const;

  std::set<std::string> names_;
};

}  // namespace hotrow::transport
