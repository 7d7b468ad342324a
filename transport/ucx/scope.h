// Connections may share a UCX worker only if they have the same UcxScope.

#pragma once

#include <cstdint>

namespace hotrow::transport {

// How a UCX worker reaches its peers. TCP is not among the ways: UCX would listen on a port of its
// own, where it checks no token and aborts the process on bytes that it does not expect.
enum class UcxWay : std::uint8_t {
  kRdma,
  // This brings CUDA IPC within one machine. All of a worker's peers would write to one queue,
  // which one of them can block for good by stalling, so each connection gets a worker of its own.
  kSharedMemory
};

struct UcxScope {
  UcxWay way = UcxWay::kRdma;
  // Two UCX workers pair their endpoints in the order in which each made them. That order would
  // differ if they could connect to each other at the same time, so a worker does only one side.
  bool accepts = false;

  bool operator==(const UcxScope&) const = default;
};

}  // namespace hotrow::transport
