// Groups of calls. Every call is inside one, if only its own.
#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "device_scope.h"
#include "extension.h"
#include "nccl/launch.h"

namespace gpusim::nccl {

struct Group {
  // What the group will do on one communicator.
  struct Entry {
    CommunicatorPtr comm;
    std::vector<Operation> ops;
    std::vector<Task> tasks;
  };

  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<Entry> entries;

  Entry& on(const CommunicatorPtr& comm) {
    for (Entry& entry : entries)
      if (entry.comm == comm) return entry;
    require(entries.empty() || entries.front().comm->blocking == comm->blocking,
            "a group cannot mix blocking and non-blocking communicators");
    return entries.emplace_back(Entry{comm, {}, {}});
  }
};

inline thread_local Group group;

inline ncclResult_t end_group() {
  if (--group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess || ended.entries.empty()) return ended.error;

  for (auto& [comm, ops, tasks] : ended.entries) {
    std::lock_guard lock(comm->mutex);
    // One wasted poll first, so that a caller who does not loop is caught.
    if (!comm->blocking) comm->tasks.emplace_back([polls = 0]() mutable { return polls++ > 0; });
    comm->tasks.insert(comm->tasks.end(), tasks.begin(), tasks.end());
    if (!ops.empty())
      comm->tasks.emplace_back([comm = comm, ops = ops] { return launch(comm, ops), true; });
  }
  if (!ended.entries.front().comm->blocking) return ncclInProgress;

  for (;; pause_briefly()) {
    ncclResult_t overall = ncclSuccess;
    for (Group::Entry& entry : ended.entries) {
      const ncclResult_t result = entry.comm->poll();
      if (result == ncclInProgress || overall == ncclSuccess) overall = result;
    }
    if (overall != ncclInProgress) return overall;
  }
}

// For calls that act at once.
template <class Body>
ncclResult_t immediate(const char* name, Body body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Error& error) {
    return report(name, error);
  }
}

// For calls that add to the group. An error cancels the whole group.
template <class Body>
ncclResult_t grouped(const char* name, Body body) {
  ++group.depth;
  const ncclResult_t result = immediate(name, body);
  if (result != ncclSuccess) group.error = result;
  const ncclResult_t ended = end_group();
  return result != ncclSuccess ? result : ended;
}

inline CommunicatorPtr ready(ncclComm_t handle) {
  CommunicatorPtr comm = registry().at(handle);
  comm->require_ready();
  return comm;
}

inline void check_buffer(const void* buffer, size_t bytes, int device) {
  if (bytes == 0) return;
  require(buffer != nullptr, "a buffer is null");
  const int owner = gpusim_device_of(buffer);
  require(owner < 0 || owner == device, "a buffer is on another device than the communicator");
}

inline void check_stream(cudaStream_t stream, int device) {
  const DeviceScope scope(device);  // a default stream means the communicator's
  check_cuda(scope.status());
  int owner = 0;
  check_cuda(cudaStreamGetDevice(stream, &owner));
  require(owner == device, "the stream is on another device than the communicator",
          ncclUnhandledCudaError);
}

inline ncclResult_t submit(const Signature& signature, const void* input, void* output,
                           ncclComm_t handle, cudaStream_t stream) {
  return grouped(signature.name(), [&] {
    CommunicatorPtr comm = ready(handle);
    require(!comm->stopped && !comm->finalized, "the communicator was revoked or finalized",
            ncclInvalidUsage);
    require(signature.root >= 0 && signature.root < comm->size, "the root or peer is not a rank");
    require(signature.reduction >= 0 && signature.reduction < ncclNumOps, "unknown reduction");
    Operation op{signature, input, output, stream, comm->rank, comm->size};
    check_buffer(input, op.input_bytes(), comm->device);
    check_buffer(output, op.output_bytes(), comm->device);
    check_overlap(op);
    check_stream(stream, comm->device);
    if (op.count > 0 || op.has(kPointToPoint)) group.on(comm).ops.push_back(op);
  });
}

}  // namespace gpusim::nccl
