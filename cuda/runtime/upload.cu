#include <array>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/upload.h"

namespace hotrow::gpu {
namespace {

// All of the arguments together stay just under the 4 KiB that every CUDA version allows a kernel.
using ArgumentWords = std::array<std::uint64_t, 508>;

__global__ void store_argument(const __grid_constant__ ArgumentWords argument, std::uint32_t words,
                               std::uint64_t* destination) {
  for_each_index(words, [&](std::uint32_t i) { destination[i] = argument[i]; });
}

}  // namespace

void Upload::send(const Queue& queue, std::byte* destination) const {
  for (std::size_t offset = 0; offset < staged_.size(); offset += sizeof(ArgumentWords)) {
    const std::size_t bytes = std::min(sizeof(ArgumentWords), staged_.size() - offset);
    const auto words = static_cast<std::uint32_t>(bytes / sizeof(std::uint64_t));
    ArgumentWords argument{};
    std::memcpy(argument.data(), &staged_[offset], bytes);
    launch(queue, store_argument, grid_for(words), argument, words,
           reinterpret_cast<std::uint64_t*>(destination + offset));
  }
}

}  // namespace hotrow::gpu
