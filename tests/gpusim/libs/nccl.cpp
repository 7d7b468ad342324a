// A stand-in for libnccl.so.2, for ranks that are threads or processes of one host.
//
// Ranks meet in a POSIX shared memory segment named after the unique id, and exchange data through
// one mailbox per ordered pair. The segment is unlinked as soon as the last rank has arrived; one
// left by ranks that were killed before then is removed when the next communicator is created.
//
// It keeps the real library's awkward behaviour, and takes the worse case where that varies:
//  - Two ranks on one device are an error. An id works once, and only while its creator lives.
//  - If a peer dies or aborts, operations wait for ever and no error is reported. ncclCommAbort
//    ends them and leaves garbage in their outputs.
//  - No operation, not even a send, finishes before its peers have taken part.
//  - On a non-blocking communicator every operation returns ncclInProgress, and is not on its
//    stream until ncclCommGetAsyncError has reported ncclSuccess.
//  - Finalize, Destroy and Abort wait until every graph that captured the communicator is
//    destroyed.
// Ranks that disagree about an operation would hang or corrupt memory on a GPU; here they abort the
// process with a message. Every error is printed. One thing is weaker than the real library: a
// graph replay is not ordered against other uses of its communicator on other streams.

#include <nccl.h>

#include <bitset>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <string>

#include "nccl/lifetime.h"

using namespace gpusim::nccl;

// ---- The interface. The header gives these C linkage. ----

ncclResult_t ncclGetVersion(int* version) {
  return immediate(__func__, [&] { deref(version) = NCCL_VERSION_CODE; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error";
    case ncclSystemError:
      return "unhandled system error";
    case ncclInternalError:
      return "internal error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    case ncclInProgress:
      return "NCCL operation in progress";
    default:
      return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t) {
  thread_local auto copy = decltype(last_error)();
  const std::lock_guard lock(last_error_mutex);
  copy = last_error;
  return copy.data();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* unique) {
  return immediate(__func__, [&] {
    const Id id = Id::fresh();
    deref(unique) = {};
    std::memcpy(unique->internal, &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return init_rank(__func__, comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return init_rank(__func__, comm, size, id, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  return grouped(__func__, [&] {
    require(comms && size > 0, "no communicators to create");
    int available = 0;
    check_cuda(cudaGetDeviceCount(&available));
    auto device_of = [&](int rank) { return devices ? devices[rank] : rank; };
    for (int rank = 0; rank < size; ++rank)
      require(device_of(rank) >= 0 && device_of(rank) < available, "no such device",
              ncclUnhandledCudaError);
    const Id id = Id::fresh();
    for (int rank = 0; rank < size; ++rank)
      init_rank(comms[rank], id, size, rank, device_of(rank), true);
  });
}

// Progress is reported on the parent, and `*child` stays null until it is done.
ncclResult_t ncclCommShrink(ncclComm_t handle, int* ranks, int count, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  return grouped(__func__, [&] {
    CommunicatorPtr parent = ready(handle);
    deref(child) = nullptr;
    require(ranks && count > 0, "no ranks to exclude");
    require(flags == NCCL_SHRINK_DEFAULT || flags == NCCL_SHRINK_ABORT, "unknown flags");
    std::bitset<kMaxRanks> excluded;
    for (int i = 0; i < count; ++i) {
      require(ranks[i] >= 0 && ranks[i] < parent->size && !excluded[ranks[i]],
              "an invalid or repeated rank");
      excluded.set(ranks[i]);
    }
    require(!excluded[parent->rank], "an excluded rank must not call this");
    const bool blocking = is_blocking(config, parent->blocking);
    Group::Entry& entry = group.on(parent);
    if (flags == NCCL_SHRINK_ABORT) parent->stopped = true;

    // The survivors derive the same token without talking to each other.
    const unsigned long mask = excluded.to_ulong();
    const std::uint64_t token =
        std::hash<std::string>()(to_string(parent->token) + "/" + to_string(mask) + "/" +
                                 to_string(parent->shrinks[mask]++));
    const int rank =
        parent->rank - static_cast<int>((excluded << (kMaxRanks - parent->rank)).count());
    CommunicatorPtr comm = create(token, parent->size - count, rank, parent->device, blocking);
    comm->announce();
    entry.tasks.emplace_back([parent = parent.get(), comm, child] {
      if (parent->queued || !comm->everyone_arrived()) return false;
      *child = registry().add(comm);
      return true;
    });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  return grouped(__func__, [&] {
    require(flags == NCCL_REVOKE_DEFAULT, "unknown flags");
    CommunicatorPtr comm = ready(handle);
    group.on(comm).tasks.emplace_back([comm = comm.get()] { return comm->queued == 0; });
    comm->stopped = true;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return grouped(__func__, [&] {
    if (!handle) return;
    CommunicatorPtr comm = ready(handle);
    require(!comm->finalized && !comm->stopped,
            "the communicator was already finalized or revoked");
    group.on(comm).tasks.push_back(comm->until_idle());
    comm->finalized = true;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return immediate(__func__, [&] {
    if (handle) release(handle, *ready(handle));
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return immediate(__func__, [&] {
    if (!handle) return;
    CommunicatorPtr comm = registry().at(handle);
    comm->abort();
    release(handle, *comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return immediate(__func__, [&] { deref(state) = registry().at(handle)->poll(); });
}

ncclResult_t ncclCommCount(const ncclComm_t handle, int* size) {
  return immediate(__func__, [&] { deref(size) = ready(handle)->size; });
}

ncclResult_t ncclCommUserRank(const ncclComm_t handle, int* rank) {
  return immediate(__func__, [&] { deref(rank) = ready(handle)->rank; });
}

ncclResult_t ncclCommCuDevice(const ncclComm_t handle, int* device) {
  return immediate(__func__, [&] { deref(device) = ready(handle)->device; });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return group.depth > 0 ? end_group() : report(__func__, {ncclInvalidUsage, "not in a group"});
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kAllReduce, count, type, op}, in, out, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kReduce, count, type, op, root}, in, out, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kReduceScatter, count, type, op}, in, out, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kBroadcast, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kAllGather, count, type}, in, out, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kAlltoAll, count, type}, in, out, comm, stream);
}

ncclResult_t ncclGather(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kGather, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclScatter(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::kScatter, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit({Kind::kSend, count, type, ncclSum, peer}, in, nullptr, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit({Kind::kRecv, count, type, ncclSum, peer}, nullptr, out, comm, stream);
}

#define UNSUPPORTED(name, ...) \
  ncclResult_t name(__VA_ARGS__) { return unsupported(#name); }
UNSUPPORTED(ncclCommSplit, ncclComm_t, int, int, ncclComm_t*, ncclConfig_t*)
UNSUPPORTED(ncclCommInitRankScalable, ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*)
UNSUPPORTED(ncclCommRegister, ncclComm_t, void*, size_t, void**)
UNSUPPORTED(ncclCommDeregister, ncclComm_t, void*)
UNSUPPORTED(ncclCommWindowRegister, ncclComm_t, void*, size_t, ncclWindow_t*, int)
UNSUPPORTED(ncclCommWindowDeregister, ncclComm_t, ncclWindow_t)
UNSUPPORTED(ncclMemAlloc, void**, size_t)
UNSUPPORTED(ncclMemFree, void*)
UNSUPPORTED(ncclRedOpCreatePreMulSum, ncclRedOp_t*, void*, ncclDataType_t, ncclScalarResidence_t,
            ncclComm_t)
UNSUPPORTED(ncclRedOpDestroy, ncclRedOp_t, ncclComm_t)
UNSUPPORTED(ncclGroupSimulateEnd, ncclSimInfo_t*)
