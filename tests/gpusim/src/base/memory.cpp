#include "base/memory.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <vector>

namespace gpusim {
namespace {

constexpr u64 kGuardBytes = 64 << 10;
constexpr u64 kPoisonChunk = 8 << 20;
constexpr int kLazyMapping = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct sigaction previous_segv_action;

void on_segv(int signal, siginfo_t* info, void* context) {
  if (memory().is_device_address(to_address(info->si_addr))) {
    std::array<char, 160> text;
    const int length =
        std::snprintf(text.data(), text.size(),
                      "gpusim: host code dereferenced device pointer %p\n", info->si_addr);
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), length);
  }
  if ((previous_segv_action.sa_flags & SA_SIGINFO) != 0)
    return previous_segv_action.sa_sigaction(signal, info, context);
  sigaction(SIGSEGV, &previous_segv_action, nullptr);
  raise(SIGSEGV);
}

u64 whole_pages(u64 bytes) { return align_up(bytes, getpagesize()); }

// Large ranges map one poisoned file copy-on-write, so untouched memory costs nothing.
void poison_pages(u8* pages, u64 bytes) {
  if (bytes >= kPoisonChunk) {
    static const int file = [] {
      const int fd = memfd_create("gpusim-poison", MFD_CLOEXEC);
      const std::vector<u64> pattern(kPoisonChunk / 8, kPoison);
      if (fd < 0 || write(fd, pattern.data(), kPoisonChunk) != static_cast<ssize_t>(kPoisonChunk))
        fatal("cannot create the poison file");
      return fd;
    }();
    for (; bytes >= kPoisonChunk; bytes -= kPoisonChunk, pages += kPoisonChunk)
      if (mmap(pages, kPoisonChunk, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
               file, 0) == MAP_FAILED)
        fatal("cannot map simulated memory");
  }
  poison(pages, bytes);
}

std::string describe(const Allocation& a) {
  if (a.kind != MemoryKind::kDevice)
    return format("a %lu-byte host allocation at %#lx", a.size, a.begin);
  return format("a %lu-byte allocation at %#lx on device %d", a.size, a.begin, a.device);
}

}  // namespace

Memory& memory() {
  static auto* instance = new Memory;
  return *instance;
}

void Memory::map_arenas() {
  const u64 bytes = align_up(2 * config().memory_bytes * config().devices, 128ULL << 30);
  void* base = mmap(nullptr, 2 * bytes, PROT_NONE, kLazyMapping, -1, 0);
  if (base == MAP_FAILED)
    fatal("cannot reserve address space for device memory (is `ulimit -v` set?)");
  arena_ = to_address(base);
  arena_bytes_ = bytes;
  cursor_ = arena_ + kGuardBytes;
  struct sigaction action = {};
  action.sa_sigaction = on_segv;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previous_segv_action);
}

// Addresses are reused only after the whole arena has been walked, so stale pointers stay invalid.
u64 Memory::find_gap(u64 bytes) {
  for (int wraps = 0; wraps < 2;) {
    const u64 end = cursor_ + whole_pages(bytes) + kGuardBytes;
    const auto next = live_.lower_bound(cursor_);
    if (end > arena_ + arena_bytes_) {
      cursor_ = arena_ + kGuardBytes;
      ++wraps;
    } else if (next != live_.end() && next->first < end) {
      cursor_ = next->first + whole_pages(next->second.size) + kGuardBytes;
    } else {
      const u64 begin = cursor_;
      cursor_ = end;
      return begin;
    }
  }
  return 0;
}

Allocation* Memory::allocate(MemoryKind kind, int device, u64 bytes,
                             std::shared_ptr<Backing> backing) {
  Allocation a{.begin = 0,
               .size = bytes,
               .host_offset = 0,
               .kind = kind,
               .device = device,
               .backing = std::move(backing)};
  if (kind == MemoryKind::kDevice) {
    if (!a.backing) return nullptr;
    if (arena_ == 0) map_arenas();
    a.begin = find_gap(bytes);
    a.host_offset = arena_bytes_;
    // Opening the guard too lets neighbouring mappings merge, which keeps their number small.
    if (a.begin == 0 ||
        (mprotect(a.host(a.begin), whole_pages(bytes) + kGuardBytes, PROT_READ | PROT_WRITE) != 0))
      return nullptr;
  } else {
    const u64 host_bytes = static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    void* pages = bytes < host_bytes ? mmap(nullptr, bytes + kGuardBytes, PROT_READ | PROT_WRITE,
                                            kLazyMapping, -1, 0)
                                     : MAP_FAILED;
    if (pages == MAP_FAILED) return nullptr;
    a.begin = to_address(pages);
  }
  poison_pages(a.host(a.begin), bytes);
  return &(live_[a.begin] = a);
}

Allocation* Memory::register_host(u64 begin, u64 bytes, int device) {
  const auto next = live_.lower_bound(begin);
  if ((find(begin) != nullptr) || (next != live_.end() && next->first < begin + bytes))
    return nullptr;
  return &(live_[begin] = {.begin = begin,
                           .size = bytes,
                           .host_offset = 0,
                           .kind = MemoryKind::kRegistered,
                           .device = device});
}

Allocation* Memory::reserve(u64 bytes) {
  if (arena_ == 0) map_arenas();
  const u64 gap = find_gap(bytes + kPageBytes);
  if (gap == 0) return nullptr;
  const u64 begin = align_up(gap, kPageBytes);
  return &(live_[begin] = {.begin = begin,
                           .size = bytes,
                           .host_offset = arena_bytes_,
                           .kind = MemoryKind::kDevice,
                           .device = 0,
                           .variable = true,
                           .is_reserved = true});
}

void Memory::map(Allocation& reservation, int file, int location) {
  if (mmap(reservation.host(reservation.begin), reservation.size,
           file < 0 ? PROT_NONE : PROT_READ | PROT_WRITE,
           (file < 0 ? kLazyMapping : MAP_SHARED) | MAP_FIXED, file, 0) == MAP_FAILED)
    fatal("cannot map simulated memory");
  reservation.mapped_from = location;
  reservation.granted = 0;
  ++epoch_;
}

void Memory::grant(Allocation& reservation, int device, bool has_access) {
  reservation.granted[device] = has_access;
  reservation.device = device;
  ++epoch_;
}

void Memory::release(u64 begin) {
  const auto node = live_.extract(begin);
  if (!node) return;
  Allocation& a = node.mapped();
  a.backing = nullptr;
  if (a.kind == MemoryKind::kDevice) {
    if (mmap(a.host(begin), whole_pages(a.size) + kGuardBytes, PROT_NONE, kLazyMapping | MAP_FIXED,
             -1, 0) == MAP_FAILED)
      fatal("cannot unmap simulated memory");
  } else if (a.kind != MemoryKind::kRegistered) {
    munmap(a.host(begin), a.size + kGuardBytes);
  }
  freed_.push_front(a);
  if (freed_.size() > 4096) freed_.pop_back();
  ++epoch_;
}

void Memory::release_device(int device) {
  std::vector<u64> owned;
  for (const auto& [begin, a] : live_)
    if (a.device == device && !a.variable) owned.push_back(begin);
  for (u64 begin : owned) release(begin);
  peers_[device] = 0;
}

Allocation* Memory::find(u64 address) {
  auto it = live_.upper_bound(address);
  if (it == live_.begin()) return nullptr;
  return (--it)->second.contains(address, 1) ? &it->second : nullptr;
}

bool Memory::can_access(int device, const Allocation& a) const {
  if (a.is_reserved) return a.granted[device];
  if (a.kind != MemoryKind::kDevice || a.device == device) return true;
  return a.pool_peers != nullptr ? a.pool_peers->test(device) : peer_enabled(device, a.device);
}

void Memory::set_peer(int device, int peer, bool enabled) {
  peers_[device][peer] = enabled;
  ++epoch_;
}

std::string Memory::explain(u64 address, u64 bytes) const {
  if (address < 4096) return "null pointer";
  const auto above = live_.upper_bound(address);
  if (above != live_.begin()) {
    const Allocation& a = std::prev(above)->second;
    if (address - a.begin < a.size + kGuardBytes / 2)
      return format("out of bounds: bytes %lu..%lu of ", address - a.begin,
                    address - a.begin + bytes - 1) +
             describe(a);
  }
  for (const Allocation& a : freed_)
    if (a.contains(address, 1)) return "use after free of " + describe(a);
  if (above != live_.end() && above->first - address < kGuardBytes / 2)
    return format("out of bounds: %lu bytes before ", above->first - address) +
           describe(above->second);
  return is_device_address(address) ? "out of bounds: not near any live allocation"
                                    : "pageable host memory or a wild pointer";
}

}  // namespace gpusim
