// This is the interface of the loadable module that links cuBLAS and NCCL. As they are outside the
// library and the program, servers need neither, and no other copy in the process can clash.

#pragma once

#include <memory>
#include <string>

#include "host/backend/collective.h"
#include "host/backend/dense_ops.h"
#include "host/backend/device.h"

namespace hotrow::gpu {

struct DenseModule {
  std::unique_ptr<DenseOps> (*make_dense_ops)(const Device& device, Math math);
  // These two are null in a build without NCCL.
  std::string (*new_nccl_id)();
  std::unique_ptr<Collective> (*join_nccl)(const Device& device, const NcclGroup& group);
};

// These are defined only inside the module.
std::unique_ptr<DenseOps> make_cublas_ops(const Device& device, Math math);
std::string new_nccl_id();
std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group);

}  // namespace hotrow::gpu
