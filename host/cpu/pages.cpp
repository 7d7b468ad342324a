#include "host/cpu/pages.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "host/core/errors.h"
#include "host/core/host_device.h"

namespace hotrow::cpu {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

[[noreturn]] void throw_refused(std::size_t bytes, const std::string& reason) {
  throw OutOfMemory(fmt::format("the system refused {} bytes: {}", bytes, reason));
}

// Maps more than asked for and trims it, since mmap aligns only to small pages.
void* map_aligned(std::size_t bytes, std::size_t alignment) {
  void* mapped =
      mmap(nullptr, bytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw_refused(bytes, system_error_text());
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t before = round_up<std::uintptr_t>(address, alignment) - address;
  std::byte* aligned = static_cast<std::byte*>(mapped) + before;
  if (before != 0) munmap(mapped, before);
  munmap(aligned + bytes, alignment - before);
  return aligned;
}

// Only advice: a kernel without huge pages refuses it, and small pages work too.
void ask_for_huge_pages(void* data, std::size_t bytes) {
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
}

}  // namespace

Pages::Pages(std::size_t bytes, MemoryBudget& budget, std::size_t charged) {
  const auto page =
      bytes >= kHugePage ? kHugePage : static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  size_ = round_up(bytes, page);
  charges_.push_back(budget.charge(size_ - charged));
  data_ = map_aligned(size_, page);
  ask_for_huge_pages(data_, size_);
}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(charges_, other.charges_);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::move_into(Pages larger) {
  // The system call itself: UCX replaces libc's mremap with one that drops the last argument. It
  // grows over all of the target, so that the kernel keeps one region and can move it again.
  if (data_ != nullptr && syscall(SYS_mremap, data_, size_, larger.size_,
                                  MREMAP_MAYMOVE | MREMAP_FIXED, larger.data_) == -1) {
    larger.data_ = nullptr;  // It may be unmapped already, and then somebody else's.
    throw_refused(larger.size_, system_error_text());
  }
  data_ = std::exchange(larger.data_, nullptr);
  size_ = larger.size_;
  charges_.push_back(std::move(larger.charges_.front()));
  ask_for_huge_pages(data_, size_);
}

}  // namespace hotrow::cpu
