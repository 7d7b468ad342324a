// These functions give the trainer its part of a back end. On a GPU, the first use loads the module
// that links cuBLAS and NCCL, from lib/hotrow beside the program's own folder.

#pragma once

#include <memory>
#include <string>

#include "host/backend/collective.h"
#include "host/backend/dense_ops.h"
#include "host/backend/device.h"

namespace hotrow {

std::unique_ptr<DenseOps> make_dense_ops(const Device& device, const DenseOptions& options = {});

bool has_nccl(const Device& device);
// Both need has_nccl. Joining waits for no other rank: see Collective::await_start.
std::string new_nccl_id();
std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group);

}  // namespace hotrow
