#include <array>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/upload.h"

namespace hotrow::gpu {
namespace {

// With the other arguments, just under the 4 KiB that every CUDA version allows a kernel.
using Parcel = std::array<std::uint64_t, 508>;

__global__ void unpack_parcel(const __grid_constant__ Parcel parcel, std::uint32_t words,
                              std::uint64_t* destination) {
  for_each_index(words, [&](std::uint32_t i) { destination[i] = parcel[i]; });
}

}  // namespace

void Upload::send(const Queue& queue, std::byte* destination) const {
  for (std::size_t offset = 0; offset < staged_.size(); offset += sizeof(Parcel)) {
    const std::size_t bytes = std::min(sizeof(Parcel), staged_.size() - offset);
    const auto words = static_cast<std::uint32_t>(bytes / sizeof(std::uint64_t));
    Parcel parcel{};
    std::memcpy(parcel.data(), &staged_[offset], bytes);
    launch(queue, unpack_parcel, grid_for(words), parcel, words,
           reinterpret_cast<std::uint64_t*>(destination + offset));
  }
}

}  // namespace hotrow::gpu
