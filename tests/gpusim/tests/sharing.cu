// Device memory that processes share. Needs two simulated devices.
#include <cuda.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "cases.h"

#define DRIVER(name) driver<decltype(&(name))>(#name)

namespace {

constexpr size_t kBytes = 2 << 20;
constexpr int kCount = 256;

__global__ void copy_ints(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }

CUmemGenericAllocationHandle create(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  CUmemGenericAllocationHandle handle = 0;
  CHECK(DRIVER(cuMemCreate)(&handle, kBytes - 1, &properties, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(DRIVER(cuMemCreate)(&handle, kBytes, &properties, 0) == CUDA_SUCCESS);
  return handle;
}

// The mapping keeps the memory, so this releases the handle.
int* map(CUmemGenericAllocationHandle handle) {
  CUdeviceptr address = 0;
  CHECK(DRIVER(cuMemAddressReserve)(&address, kBytes, 0, 0, 0) == CUDA_SUCCESS);
  CHECK(DRIVER(cuMemMap)(address, kBytes, 0, handle, 0) == CUDA_SUCCESS);
  CHECK(DRIVER(cuMemRelease)(handle) == CUDA_SUCCESS);
  return reinterpret_cast<int*>(address);
}

CUresult grant(const int* address, int device) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return DRIVER(cuMemSetAccess)(reinterpret_cast<CUdeviceptr>(address), kBytes, &access, 1);
}

// Sends `file` over the socket, or with -1 receives a descriptor and returns it.
int pass_descriptor(int socket, int file) {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof file)> control{};
  msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &file, sizeof file);
  CHECK((file < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
  std::memcpy(&file, CMSG_DATA(header), sizeof file);
  return file;
}

// `run` also checks this case's statistics.
void memory_outlasts_its_maker() {
  std::array<int, 2> ends{};
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const std::vector<int> values(kCount, 7);
  CHECK(outcome(spawn([&] {
          const CUmemGenericAllocationHandle handle = create(0);
          int file = -1;
          CHECK(DRIVER(cuMemExportToShareableHandle)(
                    &file, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) == CUDA_SUCCESS);
          int* const own = map(handle);
          CHECK(grant(own, 0) == CUDA_SUCCESS);
          OK(cudaMemcpy(own, values.data(), kCount * sizeof(int), cudaMemcpyHostToDevice));
          pass_descriptor(ends[0], file);
        })) == 0);

  OK(cudaSetDevice(1));
  CUmemGenericAllocationHandle handle = 0;
  const auto import = [&](intptr_t file) {
    return DRIVER(cuMemImportFromShareableHandle)(&handle, reinterpret_cast<void*>(file),
                                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  };
  CHECK(import(ends[0]) == CUDA_ERROR_INVALID_VALUE);
  CHECK(import(pass_descriptor(ends[1], -1)) == CUDA_SUCCESS);
  const int* const peers = map(handle);
  if (std::getenv("GPUSIM_NO_PEER_ACCESS") != nullptr)
    return CHECK(grant(peers, 1) == CUDA_ERROR_INVALID_DEVICE);
  CHECK(grant(peers, 1) == CUDA_SUCCESS);
  int* on_host = nullptr;
  OK(cudaMallocHost(&on_host, kCount * sizeof(int)));
  copy_ints<<<1, kCount>>>(on_host, peers);
  OK(cudaDeviceSynchronize());
  CHECK(std::vector(on_host, on_host + kCount) == values);
}

void even_its_own_device_needs_access() {
  int* const own = map(create(0));
  copy_ints<<<1, 1>>>(own, own);
  CHECK(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

void unmapping_does_not_wait() {
  size_t before = 0;
  size_t left = 0;
  OK(cudaMemGetInfo(&before, nullptr));
  int* const own = map(create(0));
  CHECK(grant(own, 0) == CUDA_SUCCESS);
  OK(cudaMemGetInfo(&left, nullptr));
  CHECK(left == before - kBytes);
  copy_ints<<<1, 1>>>(own, own);
  CHECK(DRIVER(cuMemUnmap)(reinterpret_cast<CUdeviceptr>(own), kBytes) == CUDA_SUCCESS);
  OK(cudaMemGetInfo(&left, nullptr));
  CHECK(left == before && cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {CASE(memory_outlasts_its_maker),
                    CASE(even_its_own_device_needs_access, "not been granted access"),
                    CASE(unmapping_does_not_wait, "not been granted access")});
}
