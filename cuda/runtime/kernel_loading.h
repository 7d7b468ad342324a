// Kernels are loaded up front, since loading one at its first launch may wait for all work on the
// GPU. That work can include an NCCL kernel whose peer is waiting for the launching thread.

#pragma once

namespace hotrow::gpu {

// Loads every kernel of this program or library onto a GPU, unless that has been done.
void load_kernels(int ordinal);

}  // namespace hotrow::gpu
