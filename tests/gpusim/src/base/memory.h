// The simulated address space. Device addresses lie in a PROT_NONE arena, so host code cannot touch
// them; their bytes live in a second arena at a fixed distance. Callers hold the engine lock.
#pragma once

#include <deque>
#include <map>

#include "base/capacity.h"
#include "base/config.h"

namespace gpusim {

enum class MemoryKind : u8 { kDevice, kPinned, kRegistered, kManaged };

struct Allocation {
  u64 begin;
  u64 size;
  u64 host_offset;  // address + host_offset is where the bytes are
  MemoryKind kind;
  int device;
  std::shared_ptr<Backing> backing;  // null for host memory
  // For memory from a pool, the devices that the pool grants access to. Peer access does not apply.
  const std::bitset<kMaxDevices>* pool_peers = nullptr;
  bool variable = false;    // a module variable, which cannot be freed
  unsigned host_flags = 0;  // as given to cudaHostAlloc or cudaHostRegister
  // These are for addresses from cuMemAddressReserve. The memory that is mapped there is on the
  // machine's device `mapped_from`, and only the devices that have been granted access may use it.
  bool is_reserved = false;
  int mapped_from = -1;
  std::bitset<kMaxDevices> granted;

  // The machine's number for the device that holds the bytes, or -1 for the host.
  int location() const {
    if (kind == MemoryKind::kPinned || kind == MemoryKind::kRegistered) return -1;
    return is_reserved ? mapped_from : config().machine_devices[device];
  }
  bool contains(u64 address, u64 bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
  u8* host(u64 address) const { return reinterpret_cast<u8*>(address + host_offset); }
};

class Memory {
 public:
  // Null when there is no room. That includes device memory whose `backing` is null.
  Allocation* allocate(MemoryKind kind, int device, u64 bytes,
                       std::shared_ptr<Backing> backing = nullptr);
  // Null when the range overlaps a known one.
  Allocation* register_host(u64 begin, u64 bytes, int device);
  // Returns device addresses with no memory behind them, or null when there is no room.
  Allocation* reserve(u64 bytes);
  // Puts the start of a file behind all of a reservation, or with a `file` of -1 takes it away.
  void map(Allocation& reservation, int file, int location);
  void grant(Allocation& reservation, int device, bool has_access);
  void release(u64 begin);
  void release_device(int device);

  Allocation* find(u64 address);
  bool is_device_address(u64 address) const { return address - arena_ < arena_bytes_; }
  bool can_access(int device, const Allocation& allocation) const;
  // Says why [address, address + bytes) is not inside one live allocation.
  std::string explain(u64 address, u64 bytes) const;

  bool peer_enabled(int device, int peer) const { return peers_[device][peer]; }
  void set_peer(int device, int peer, bool enabled);
  // Changes whenever an earlier successful lookup may have become invalid.
  u64 epoch() const { return epoch_; }

 private:
  void map_arenas();
  u64 find_gap(u64 bytes);

  std::map<u64, Allocation> live_;
  std::deque<Allocation> freed_;  // the most recent ones, for messages
  u64 arena_ = 0, arena_bytes_ = 0;
  u64 cursor_ = 0;
  u64 epoch_ = 1;
  PerDevice<std::bitset<kMaxDevices>> peers_;
};

Memory& memory();

}  // namespace gpusim
