// Counts what is taken from each device's memory, in the units in which a driver takes it. Callers
// hold the engine lock.
#pragma once

#include <memory>

#include "base/basics.h"

namespace gpusim {

constexpr u64 kPageBytes = 2 << 20;
constexpr u64 kBlockAlignment = 512;

u64 reserved_bytes(int device);
u64 unreserved_bytes(int device);

// A number of bytes that count against a device's memory for as long as this object lives.
class Reservation {
 public:
  explicit Reservation(int device) : device_(device) {}
  Reservation(const Reservation&) = delete;
  ~Reservation() { resize(0); }

  // Returns false, and changes nothing, if the device has too little left.
  bool resize(u64 bytes);
  u64 bytes() const { return bytes_; }

 private:
  int device_;
  u64 bytes_ = 0;
};

// The device memory behind one allocation. Destroying it gives that memory back.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  virtual ~Backing() = default;
};

// Takes what cudaMalloc takes for that many bytes: whole pages for a block of more than half a
// page, and otherwise a place in a page that small blocks share. Returns null if there is no room.
std::shared_ptr<Backing> reserve_block(int device, u64 bytes);

}  // namespace gpusim
