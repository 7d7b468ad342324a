#pragma once

namespace hotrow::gpu {

// Loads every kernel of this program or library onto a GPU, unless that has been done.
//
// CUDA would otherwise load each at its first launch, and may wait for all work on the GPU to do
// so. That work can include an NCCL kernel whose peer is waiting for the launching thread.
void load_kernels(int ordinal);

}  // namespace hotrow::gpu
