#include "host/device/dense_backend.h"

#include "cuda/dense/dense_module.h"
#include "host/base/module.h"
#include "host/cpu/cpu_device.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

const gpu::DenseModule& dense_module() try {
  static const auto& loaded = load_module<gpu::DenseModule>("hotrow_cuda_dense");
  return loaded;
} catch (const IoError& error) {
  throw DeviceError(
      std::string(
          "cannot load the cuBLAS and NCCL module (with a wheel, install 'hotrow[cuda]'): ") +
      error.what());
}

}  // namespace

std::unique_ptr<DenseOps> make_dense_ops(const Device& device, const DenseOptions& options) {
  return device.is_gpu() ? dense_module().make_dense_ops(device, options.math)
                         : cpu::make_dense_ops(options.cpu_threads);
}

bool has_nccl(const Device& device) {
  return device.is_gpu() && dense_module().join_nccl != nullptr;
}

std::string new_nccl_id() { return dense_module().new_nccl_id(); }

std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group) {
  return dense_module().join_nccl(device, group);
}

}  // namespace hotrow
