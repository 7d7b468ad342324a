#include "host/device/dense_backend.h"

#include <dlfcn.h>

#include <filesystem>

#include "cuda/dense/dense_module.h"
#include "host/base/child_process.h"
#include "host/cpu/cpu_device.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

const gpu::DenseModule& load_module() {
  const std::filesystem::path program = own_program();
  const auto path = program.parent_path().parent_path() / "lib/hotrow/libhotrow_cuda_dense.so";
  // The library is never closed, since its objects and exceptions may live until the process ends.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, gpu::kDenseModuleEntry);
  if (entry == nullptr) {
    throw DeviceError(std::string("cannot load the cuBLAS and NCCL module: ") + dlerror());
  }
  return *reinterpret_cast<const gpu::DenseModule* (*)()>(entry)();
}

const gpu::DenseModule& dense_module() {
  static const gpu::DenseModule& loaded = load_module();
  return loaded;
}

}  // namespace

std::unique_ptr<DenseOps> make_dense_ops(const Device& device) {
  return device.is_gpu() ? dense_module().make_dense_ops(device) : cpu::make_dense_ops();
}

bool has_nccl(const Device& device) {
  return device.is_gpu() && dense_module().join_nccl != nullptr;
}

std::string new_nccl_id() { return dense_module().new_nccl_id(); }

std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group) {
  return dense_module().join_nccl(device, group);
}

}  // namespace hotrow
