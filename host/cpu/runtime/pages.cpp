#include "host/cpu/runtime/pages.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include "host/base/errors.h"
#include "host/base/host_device.h"
#include "host/cpu/runtime/address_space.h"

namespace hotrow::cpu {

// Maps more than asked for and trims it, since mmap aligns only to small pages.
Pages::Pages(std::size_t bytes) : data_(nullptr, Unmap{round_up(bytes, kHugePage)}) {
  if (!leaves_save_reserve(size())) {
    throw OutOfMemory(fmt::format(
        "{} more bytes would pass the process's limit (ulimit -v or -d), of which {} are kept for "
        "saves",
        bytes, save_reserve()));
  }
  void* mapped =
      mmap(nullptr, size() + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    throw OutOfMemory(fmt::format("the system refused {} bytes: {}", bytes, system_error_text()));
  }
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t before = round_up<std::uintptr_t>(address, kHugePage) - address;
  data_.reset(static_cast<std::byte*>(mapped) + before);
  if (before != 0) munmap(mapped, before);
  munmap(as<std::byte>() + size(), kHugePage - before);
  // A kernel without huge pages refuses this advice, and small pages work too.
  madvise(data_.get(), size(), MADV_HUGEPAGE);
  // While a forked child lived, such as a data loader, each page would be copied on its next write.
  madvise(data_.get(), size(), MADV_DONTFORK);
}

void Pages::Unmap::operator()(void* data) const noexcept { munmap(data, bytes); }

}  // namespace hotrow::cpu
