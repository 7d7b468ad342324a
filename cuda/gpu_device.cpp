#include "cuda/gpu_device.h"

#include <fmt/format.h>

#include <cstdlib>

#include "cuda/route/gpu_router.h"
#include "cuda/runtime/allocator.h"
#include "cuda/runtime/graph.h"
#include "cuda/runtime/kernel_loading.h"
#include "cuda/runtime/row_kernels.h"
#include "cuda/runtime/runtime.h"
#include "cuda/runtime/sharing.h"
#include "cuda/table/gpu_store.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe a device");
  return properties;
}

// Returns zero if there is no driver.
int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::string describe_version(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

std::string why_no_gpu(cudaError_t status) {
  if (driver_version() == 0) return "there is no NVIDIA driver";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports {}, which is too old for this build's {}",
                       describe_driver(), describe_version(CUDART_VERSION));
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA could not start: {} ({})", cudaGetErrorString(status),
                       cudaGetErrorName(status));
  }
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return "CUDA sees no device";
  return fmt::format("CUDA sees no device, with CUDA_VISIBLE_DEVICES='{}'", visible);
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int ordinal)
      : stream_(make_stream(ordinal)),
        event_(make_event(ordinal)),
        allocator_(ordinal, stream_),
        queue_{ordinal, stream_.get(), &allocator_} {
    load_kernels(ordinal);
  }
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;

  std::string name() const override { return fmt::format("cuda:{}", ordinal()); }

  std::string identity() const override {
    const cudaDeviceProp properties = properties_of(ordinal());
    std::string text = "GPU-";
    for (const char byte : properties.uuid.bytes) {
      text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    }
    return text;
  }

  int ordinal() const override { return queue_.ordinal; }
  Stream stream() const override { return {queue_.stream}; }

  BufferPool::Allocate working_memory() const override {
    return allocator_.source(MemoryKind::kWorking);
  }
  BufferPool::Allocate message_memory() const override {
    return allocator_.source(MemoryKind::kMessage);
  }
  BufferPool::Allocate staging_memory() const override {
    return allocator_.source(MemoryKind::kPinned);
  }
  Buffer allocate(std::size_t bytes) const override { return allocate_device(ordinal(), bytes); }
  std::shared_ptr<const GpuSharing> sharing() const override {
    return make_sharing(ordinal(), allocator_);
  }

  bool owns(const void* address) const override {
    const DeviceGuard guard(ordinal());
    cudaPointerAttributes where{};
    check(cudaPointerGetAttributes(&where, address), "locate a pointer");
    if (where.type == cudaMemoryTypeDevice && where.device != ordinal()) {
      throw InvalidArgument(
          fmt::format("a span is on cuda:{}, but the client is on {}", where.device, name()));
    }
    return where.type == cudaMemoryTypeDevice || where.type == cudaMemoryTypeManaged;
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    const DeviceGuard guard(ordinal());
    queue_.copy(to, from, bytes);
  }
  void copy_rows(float* to, std::size_t to_stride, const float* from, std::size_t from_stride,
                 std::size_t count, std::size_t dim) override {
    if (count == 0) return;
    const DeviceGuard guard(ordinal());
    check(cudaMemcpy2DAsync(to, to_stride * sizeof(float), from, from_stride * sizeof(float),
                            dim * sizeof(float), count, cudaMemcpyDefault, queue_.stream),
          "copy memory");
  }
  void zero(void* to, std::size_t bytes) override {
    const DeviceGuard guard(ordinal());
    queue_.fill(to, 0, bytes);
  }

  void copy_values(std::span<const ValueCopy> copies) override {
    if (copies.empty()) return;
    const DeviceGuard guard(ordinal());
    gpu::copy_values(queue_, copies);
  }

  void apply(const RowOperation& operation) override {
    const DeviceGuard guard(ordinal());
    run(queue_, operation);
  }

  void synchronize() override {
    const DeviceGuard guard(ordinal());
    queue_.synchronize();
    allocator_.reclaim();
  }

  void run_after(Stream other) override {
    order(static_cast<cudaStream_t>(other.handle), queue_.stream);
  }
  void run_before(Stream other) override {
    order(queue_.stream, static_cast<cudaStream_t>(other.handle));
  }
  bool is_capturing(Stream other) const override {
    const DeviceGuard guard(ordinal());
    return Queue{ordinal(), static_cast<cudaStream_t>(other.handle)}.is_capturing();
  }

  std::function<void()> record(const std::function<void()>& work) override {
    return [graph = std::make_shared<Graph>(queue_, work)] { graph->launch(); };
  }

  void bind_thread() const override { gpu::bind_thread(ordinal()); }

  std::unique_ptr<TableStore> make_store(const StoreOptions& options) override {
    return gpu::make_store(queue_, options);
  }
  std::unique_ptr<Router> make_router() override { return gpu::make_router(queue_); }

 private:
  void order(cudaStream_t first, cudaStream_t second) {
    const DeviceGuard guard(ordinal());
    check(cudaEventRecord(event_.get(), first), "record an event on a stream");
    check(cudaStreamWaitEvent(second, event_.get()), "order two streams");
  }

  Allocator::SharedStream stream_;
  OwnedEvent event_;
  Allocator allocator_;
  Queue queue_;
};

}  // namespace

GpuInventory inventory() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count != 0) return {count, "", true};
  GpuInventory none{0, why_no_gpu(status), driver_version() != 0};
  static_cast<void>(cudaGetLastError());
  return none;
}

std::string describe_driver() { return describe_version(driver_version()); }

std::string describe_model(int ordinal) {
  const cudaDeviceProp properties = properties_of(ordinal);
  return fmt::format("{}, {} GiB", std::string(properties.name), properties.totalGlobalMem >> 30);
}

std::unique_ptr<Device> open_device(int ordinal) { return std::make_unique<GpuDevice>(ordinal); }

}  // namespace hotrow::gpu
