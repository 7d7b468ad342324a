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

}  // namespace

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(charges_, other.charges_);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::grow(std::size_t bytes, MemoryBudget& budget) {
  if (bytes <= size_) return;
  const bool huge = bytes >= kHugePage;
  const std::size_t page = huge ? kHugePage : static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  bytes = round_up(bytes, page);
  MemoryBudget::Charge charge = budget.charge(bytes - size_);
  void* grown = map_aligned(bytes, page);
  // The system call itself: UCX replaces libc's mremap with one that drops the last argument.
  if (data_ != nullptr &&
      syscall(SYS_mremap, data_, size_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, grown) == -1) {
    const std::string reason = system_error_text();
    munmap(grown, bytes);
    throw_refused(bytes, reason);
  }
  // Only advice: a kernel without huge pages refuses it, and small pages work too.
  if (huge) madvise(grown, bytes, MADV_HUGEPAGE);
  data_ = grown;
  size_ = bytes;
  charges_.push_back(std::move(charge));
}

}  // namespace hotrow::cpu
