#include <array>
#include <bit>

#include "cuda/runtime/allocator.h"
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

__global__ void store_words(const std::uint64_t* source, std::uint32_t words,
                            std::uint64_t* destination) {
  for_each_index(words, [&](std::uint32_t i) { destination[i] = source[i]; });
}

}  // namespace

Upload::PinnedSlot* Upload::idle_slot(const Queue& queue) {
  constexpr std::size_t kMaxSlots = 8;
  for (PinnedSlot& slot : slots_) {
    if (has_finished(slot.last_read.get())) return &slot;
  }
  if (slots_.size() == kMaxSlots) return nullptr;
  return &slots_.emplace_back(PinnedSlot{{}, make_event(queue.ordinal)});
}

void Upload::send(const Queue& queue, std::byte* destination) {
  // A graph keeps its arguments, but would read a slot anew at each replay.
  const bool wants_slot = staged_.size() > sizeof(ArgumentWords) && !queue.is_capturing();
  if (PinnedSlot* const slot = wants_slot ? idle_slot(queue) : nullptr) {
    if (slot->memory.size() < staged_.size())
      slot->memory = queue.allocator->allocate(MemoryKind::kPinned, std::bit_ceil(staged_.size()));
    std::ranges::copy(staged_, slot->memory.data());
    const auto words = static_cast<std::uint32_t>(staged_.size() / sizeof(std::uint64_t));
    launch(queue, store_words, grid_for(words), slot->memory.as<std::uint64_t>(), words,
           reinterpret_cast<std::uint64_t*>(destination));
    return check(cudaEventRecord(slot->last_read.get(), queue.stream), "record an event");
  }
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
