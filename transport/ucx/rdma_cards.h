// These functions find this machine's RDMA cards and their ports.

#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::transport {

// Returns the ports under UCX's names, such as "mlx5_0:1".
std::vector<std::string> active_rdma_ports();

// Returns those of `ports` that `devices` selects, which is written as UCX_NET_DEVICES is.
std::vector<std::string> ports_among(std::string_view devices, std::vector<std::string> ports);

// Returns the active ports that UCX_NET_DEVICES allows, or none if this process may not lock the
// memory that RDMA needs, since UCX would then retry for ever and answer nobody. The first call
// that finds a port raises the soft limit to the hard one, and warns if that is not enough.
std::vector<std::string> usable_rdma_ports();

// Returns the cards that can read and write GPU memory, such as "mlx5_0".
const std::set<std::string>& gpu_direct_cards();

}  // namespace hotrow::transport
