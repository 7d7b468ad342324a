#include "host/device/open_device.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "cuda/gpu_device.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/cpu/cpu_device.h"

namespace hotrow {
namespace {

constexpr int kMaxDefaultThreads = 8;
constexpr int kMaxThreads = 256;

gpu::GpuInventory inventory() {
#ifdef HOTROW_WITH_CUDA
  return gpu::inventory();
#else
  return {0, "this build of hotrow has no CUDA support"};
#endif
}

// Returns the GPU's number, or nothing for the CPU.
std::optional<int> choose_gpu(const std::string& request, int turn) {
  if (request == "cpu") return std::nullopt;
  const std::string prefix = "cuda:";
  const int named = request.starts_with(prefix)
                        ? parse_number<int>(request.substr(prefix.size())).value_or(-1)
                        : -1;
  require(request == "auto" || request == "cuda" || named >= 0,
          "a device is auto, cpu, cuda or cuda:N, not '{}'", request);
  const gpu::GpuInventory gpus = inventory();
  if (gpus.count == 0 && request == "auto") {
    static std::once_flag warned;
    if (gpus.has_driver) std::call_once(warned, log_warning, "using the CPU, since " + gpus.reason);
    return std::nullopt;
  }
  require(std::max(named, 0) < gpus.count, "device '{}' is not available: {}", request,
          gpus.count == 0 ? gpus.reason : fmt::format("the last GPU is cuda:{}", gpus.count - 1));
  return named >= 0 ? named : turn % gpus.count;
}

}  // namespace

GpuSummary describe_gpus() {
  const gpu::GpuInventory gpus = inventory();
  GpuSummary summary{gpus.reason, {}, gpus.has_driver ? gpus.reason : ""};
#ifdef HOTROW_WITH_CUDA
  if (gpus.has_driver) summary.driver = gpu::describe_driver();
  for (int ordinal = 0; ordinal < gpus.count; ++ordinal)
    summary.models.push_back(gpu::describe_model(ordinal));
#endif
  return summary;
}

std::string resolve_device(const std::string& request, int turn) {
  const std::optional<int> ordinal = choose_gpu(request, turn);
  return ordinal ? fmt::format("cuda:{}", *ordinal) : "cpu";
}

unsigned count_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return kMaxDefaultThreads;
  return static_cast<unsigned>(std::min(CPU_COUNT(&allowed), +kMaxThreads));
}

unsigned resolve_threads(int threads) {
  require(threads >= 0 && threads <= kMaxThreads, "threads must be from 0 to {}, not {}",
          kMaxThreads, threads);
  return threads > 0 ? static_cast<unsigned>(threads)
                     : std::min<unsigned>(count_cores(), kMaxDefaultThreads);
}

std::unique_ptr<Device> open_device(const std::string& request, int threads) {
  const unsigned thread_count = resolve_threads(threads);
  [[maybe_unused]] const std::optional<int> ordinal = choose_gpu(request, 0);
#ifdef HOTROW_WITH_CUDA
  if (ordinal) return gpu::open_device(*ordinal);
#endif
  return cpu::open_device(thread_count);
}

}  // namespace hotrow
