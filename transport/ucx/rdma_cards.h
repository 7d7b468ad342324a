#pragma once

#include <set>
#include <string>
#include <vector>

// This machine's RDMA cards.
namespace hotrow::transport {

// Under UCX's names: "mlx5_0:1", say.
std::vector<std::string> active_rdma_ports();

// Whether this process may lock the memory that RDMA needs. Short of that, UCX tries again and
// again, and answers nobody. The first call raises the soft limit to the hard one, and warns if
// that is not enough.
bool may_lock_memory_for_rdma();

// The cards that can read and write GPU memory: "mlx5_0", say.
const std::set<std::string>& gpu_direct_cards();

}  // namespace hotrow::transport
