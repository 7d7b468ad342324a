#include <array>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/upload.h"

namespace hotrow::gpu {
namespace {

// With the other arguments, just under the 4 KiB that every CUDA version allows a kernel.
using PayloadExtent = std::array<std::uint64_t, 508>;

__global__ void unpack_parcel(const __grid_constant__ PayloadExtent extent, std::uint32_t words,
                              std::uint64_t* destination) {
  for_each_index(words, [&](std::uint32_t i) { destination[i] = extent[i]; });
}

}  // namespace

void Upload::send(const Queue& queue, std::byte* destination) const {
  for (std::size_t offset = 0; offset < staged_.size(); offset += sizeof(PayloadExtent)) {
    const std::size_t bytes = std::min(sizeof(PayloadExtent), staged_.size() - offset);
    const auto words = static_cast<std::uint32_t>(bytes / sizeof(std::uint64_t));
    PayloadExtent extent{};
    std::memcpy(extent.data(), &staged_[offset], bytes);
    launch(queue, unpack_parcel, grid_for(words), extent, words,
           reinterpret_cast<std::uint64_t*>(destination + offset));
  }
}

}  // namespace hotrow::gpu
