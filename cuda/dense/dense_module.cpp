#include "cuda/dense/dense_module.h"

extern "C" [[gnu::visibility("default")]] const void* hotrow_cuda_dense_module() {
  namespace gpu = hotrow::gpu;
#ifdef HOTROW_WITH_NCCL
  static constexpr gpu::DenseModule kModule{gpu::make_cublas_ops, gpu::new_nccl_id, gpu::join_nccl};
#else
  static constexpr gpu::DenseModule kModule{gpu::make_cublas_ops, nullptr, nullptr};
#endif
  return &kModule;
}
