// Creates and ends communicators.
#pragma once

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "device_scope.h"
#include "nccl/group.h"

namespace gpusim::nccl {

inline bool is_blocking(const ncclConfig_t* config, bool inherited) {
  constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;
  require(config == nullptr || config->magic == kDefaults.magic,
          "the config was not set to NCCL_CONFIG_INITIALIZER");
  const int setting = config != nullptr ? config->blocking : NCCL_CONFIG_UNDEF_INT;
  require(setting == 0 || setting == 1 || setting == NCCL_CONFIG_UNDEF_INT,
          "config.blocking must be 0 or 1");
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING"))
    return std::strtol(forced, nullptr, 10) != 0;
  return config != nullptr ? setting != 0 : inherited;
}

inline CommunicatorPtr create(std::uint64_t token, int size, int rank, int device, bool blocking) {
  require(rank >= 0 && rank < size, "the rank is out of range");
  require(size <= kMaxRanks, "at most 16 ranks are simulated");
  require(registry().claim(token, rank), "this id was already used for this rank",
          ncclInvalidUsage);
  return std::make_shared<Communicator>(token, size, rank, device, blocking);
}

inline void init_rank(ncclComm_t& handle, const Id& id, int size, int rank, int device,
                      bool blocking) {
  handle = nullptr;
  require(id.magic == Id::kMagic, "the id did not come from ncclGetUniqueId");
  require(kill(id.creator, 0) == 0 || errno != ESRCH, "the process that made the id has exited",
          ncclRemoteError);
  check_cuda(DeviceScope(device).status());
  CommunicatorPtr comm = create(id.token, size, rank, device, blocking);
  Group::Entry& entry = group.on(comm);
  handle = registry().add(comm);
  // A rank that fails never meets the others, so they go on waiting for it.
  const bool fails =
      is_set_to("GPUSIM_NCCL_FAIL_INIT", 1) || is_set_to("GPUSIM_NCCL_FAIL_RANK", rank);
  if (!fails) comm->announce();
  entry.tasks.emplace_back([comm = comm.get(), fails] {
    require(!fails, "start-up failed, as GPUSIM_NCCL_FAIL_INIT or _RANK asks", ncclSystemError);
    return comm->everyone_arrived();
  });
}

inline ncclResult_t init_rank(const char* name, ncclComm_t* handle, int size,
                              const ncclUniqueId& unique, int rank, const ncclConfig_t* config) {
  return grouped(name, [&] {
    Id id;
    std::memcpy(&id, unique.internal, sizeof id);
    init_rank(deref(handle), id, size, rank, current_device(), is_blocking(config, true));
  });
}

inline void release(ncclComm_t handle, Communicator& comm) {
  comm.shared.unlink();
  for (Task idle = comm.until_idle(); !idle();) pause_briefly();
  registry().remove(handle);
  std::lock_guard lock(comm.mutex);
  // The real library may make a context on the current device too, in going back to it.
  cudaSetDevice(current_device());
  const DeviceScope scope(comm.device);
  for (auto& [capture, event] : std::exchange(comm.last_launch, {})) cudaEventDestroy(event);
}

inline ncclResult_t unsupported(const char* name) {
  return grouped(name, [] { throw Error{ncclInvalidUsage, "not simulated"}; });
}

}  // namespace gpusim::nccl
