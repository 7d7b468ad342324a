#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// This machine's RDMA cards.
namespace hotrow::transport {

// Under UCX's names: "mlx5_0:1", say.
std::vector<std::string> active_rdma_ports();

// Those of `ports` that `devices` asks for, which is written as UCX_NET_DEVICES is.
std::vector<std::string> ports_among(std::string_view devices, std::vector<std::string> ports);

// The active ports that UCX_NET_DEVICES allows. There are none if this process may not lock the
// memory that RDMA needs, since UCX would then try again and again, and answer nobody. The first
// call that finds a port raises the soft limit to the hard one, and warns if that is not enough.
std::vector<std::string> usable_rdma_ports();

// The cards that can read and write GPU memory: "mlx5_0", say.
const std::set<std::string>& gpu_direct_cards();

}  // namespace hotrow::transport
