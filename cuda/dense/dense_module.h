#pragma once

#include <memory>
#include <string>

#include "host/backend/collective.h"
#include "host/backend/dense_ops.h"
#include "host/backend/device.h"

// The interface of the loadable module that links cuBLAS and NCCL. Keeping them out of the library
// and the program spares servers both, and cannot clash with another copy in the process.
namespace hotrow::gpu {

struct DenseModule {
  std::unique_ptr<DenseOps> (*make_dense_ops)(const Device& device);
  // Null in a build without NCCL.
  std::string (*new_nccl_id)();
  std::unique_ptr<Collective> (*join_nccl)(const Device& device, const NcclGroup& group);
};

// The name of the one function that the module exports, which returns a const DenseModule*.
inline constexpr const char* kDenseModuleEntry = "hotrow_dense_module";

// Defined only inside the module.
std::unique_ptr<DenseOps> make_cublas_ops(const Device& device);
std::string new_nccl_id();
std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group);

}  // namespace hotrow::gpu
