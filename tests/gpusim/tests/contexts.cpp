// Which calls make a primary context. Needs four simulated devices.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <thread>

#include "cases.h"

namespace {

// The numbers of the devices whose contexts are active, such as "13".
std::string active_devices() {
  std::string devices;
  for (int ordinal = 0; ordinal < 4; ++ordinal) {
    CUdevice device = -1;
    unsigned flags = 0;
    int active = 0;
    CHECK(driver<PFN_cuDeviceGet_v2000>("cuDeviceGet")(&device, ordinal) == CUDA_SUCCESS);
    CHECK(driver<PFN_cuDevicePrimaryCtxGetState_v7000>("cuDevicePrimaryCtxGetState")(
              device, &flags, &active) == CUDA_SUCCESS);
    if (active != 0) devices += std::to_string(ordinal);
  }
  return devices;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  CHECK(driver<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent")(&context) == CUDA_SUCCESS);
  return context;
}

int current_device() {
  int device = -1;
  OK(cudaGetDevice(&device));
  return device;
}

void queries_make_none() {
  int value = 0;
  cudaDeviceProp properties{};
  OK(cudaGetDeviceCount(&value));
  OK(cudaGetDeviceProperties(&properties, 1));
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 2));
  OK(cudaGetLastError());
  CHECK(current_device() == 0 && current_context() == nullptr && active_devices().empty());
}

// `run` also checks this case's statistics.
void choosing_a_device_makes_one() {
  OK(cudaSetDevice(2));
  OK(cudaSetDevice(2));
  CHECK(active_devices() == "2" && current_context() != nullptr);
  OK(cudaInitDevice(3, 0, 0));
  CHECK(active_devices() == "23" && current_device() == 2);
  OK(cudaDeviceReset());
  CHECK(active_devices() == "3");
  OK(cudaFree(nullptr));
  CHECK(active_devices() == "23");
}

void a_new_thread_uses_device_0() {
  OK(cudaSetDevice(1));
  cudaStream_t stream = new_stream();
  std::thread([&] {
    CHECK(current_context() == nullptr);
    OK(cudaStreamSynchronize(stream));
    CHECK(current_context() != nullptr);
  }).join();
  CHECK(active_devices() == "01");
}

void the_driver_binds_without_making_one() {
  const auto set_current = driver<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
  OK(cudaSetDevice(3));
  CUcontext context = current_context();
  std::thread([&] {
    CHECK(set_current(context) == CUDA_SUCCESS && current_device() == 3);
    const Buffer<int> buffer(1);
  }).join();
  CHECK(set_current(nullptr) == CUDA_SUCCESS && current_context() == nullptr);
  CHECK(set_current(reinterpret_cast<CUcontext>(&context)) == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(active_devices() == "3");
}

void occupied_devices_refuse() {
  setenv("GPUSIM_OCCUPIED", "0,2", 1);
  void* pointer = nullptr;
  FAILS(cudaMalloc(&pointer, 1), cudaErrorDevicesUnavailable);
  OK(cudaSetDevice(1));
  FAILS(cudaSetDevice(2), cudaErrorDevicesUnavailable);
  FAILS(cudaInitDevice(0, 0, 0), cudaErrorDevicesUnavailable);
  OK(cudaMalloc(&pointer, 1));
  CHECK(current_device() == 1 && active_devices() == "1");
}

void visible_devices_are_renumbered() {
  setenv("CUDA_VISIBLE_DEVICES", "3,1,7,2", 1);
  setenv("GPUSIM_OCCUPIED", "3", 1);
  int count = 0;
  OK(cudaGetDeviceCount(&count));
  CHECK(count == 2);
  FAILS(cudaSetDevice(0), cudaErrorDevicesUnavailable);
  OK(cudaSetDevice(1));
}

void all_devices_can_be_hidden() {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  int value = 0;
  FAILS(cudaGetDeviceCount(&value), cudaErrorNoDevice);
  OK(cudaDriverGetVersion(&value));
  CHECK(value > 0);
}

void a_bad_list_is_fatal() {
  setenv("GPUSIM_OCCUPIED", "0,", 1);
  cudaSetDevice(1);
}

void missing_entry_points() {
  int unset = 0;
  void* function = &unset;
  cudaDriverEntryPointQueryResult status{};
  OK(cudaGetDriverEntryPointByVersion("cuTexRefCreate", &function, 12000, 0, &status));
  CHECK(function == nullptr && status == cudaDriverEntryPointSymbolNotFound);
  OK(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 3000, 0, &status));
  CHECK(function == nullptr && status == cudaDriverEntryPointVersionNotSufficent);
  FAILS(cudaGetDriverEntryPointByVersion("cuDeviceGet", &function, 99000, 0),
        cudaErrorInvalidValue);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  OK(cudaGetDriverEntryPoint("cuDeviceGet", &function, cudaEnableDefault));
#pragma GCC diagnostic pop
  CHECK(function == driver<void*>("cuDeviceGet"));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {CASE(queries_make_none), CASE(choosing_a_device_makes_one), CASE(a_new_thread_uses_device_0),
       CASE(the_driver_binds_without_making_one),
       CASE(occupied_devices_refuse,
            "cudaMalloc needs a context on device 0, which another process occupies"),
       CASE(visible_devices_are_renumbered, "occupies"), CASE(all_devices_can_be_hidden),
       CASE(a_bad_list_is_fatal, "expected device numbers", -SIGABRT),
       CASE(missing_entry_points, "cuTexRefCreate is not simulated")});
}
