#include "host/cpu/cpu_device.h"

#include <cstring>

#include "host/cpu/cpu_router.h"
#include "host/cpu/runtime/simd.h"
#include "host/cpu/table/cpu_store.h"

namespace hotrow::cpu {
namespace {

void narrow(std::uint16_t* to, const float* from, std::size_t count, Precision precision) {
  with_narrow_format(precision, [=]<class Format>(Format) {
    vectorised([=] {
      std::transform(from, from + count, to,
                     [](float x) { return narrow_within_range<Format>(x); });
    });
  });
}

void widen(float* to, const std::uint16_t* from, std::size_t count, Precision precision) {
  with_narrow_format(precision, [=](auto format) {
    vectorised([=] {
      std::transform(from, from + count, to, [=](std::uint16_t x) { return format.widen(x); });
    });
  });
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(unsigned threads) : threads_(threads) {}

  std::string name() const override { return "cpu"; }
  std::string identity() const override { return "cpu"; }
  int ordinal() const override { return -1; }
  Stream stream() const override { return {}; }

  BufferPool::Allocate working_memory() const override { return allocate_host; }
  BufferPool::Allocate message_memory() const override { return allocate_host; }
  BufferPool::Allocate staging_memory() const override { return allocate_host; }
  Buffer allocate(std::size_t bytes) const override { return allocate_host(bytes); }
  std::shared_ptr<const GpuSharing> sharing() const override { return nullptr; }
  bool owns(const void* /*address*/) const override { return true; }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }
  void copy_rows(float* to, std::size_t to_stride, const float* from, std::size_t from_stride,
                 std::size_t count, std::size_t dim) override {
    for (std::size_t row = 0; row < count; ++row)
      std::copy_n(from + row * from_stride, dim, to + row * to_stride);
  }
  void zero(void* to, std::size_t bytes) override {
    if (bytes != 0) std::memset(to, 0, bytes);
  }

  void copy_values(std::span<const ValueCopy> copies) override {
    for (const auto& [to, from, count, to_precision, from_precision] : copies) {
      if (to_precision != Precision::kFloat32) {
        narrow(static_cast<std::uint16_t*>(to), static_cast<const float*>(from), count,
               to_precision);
      } else if (from_precision != Precision::kFloat32) {
        widen(static_cast<float*>(to), static_cast<const std::uint16_t*>(from), count,
              from_precision);
      } else {
        copy(to, from, count * sizeof(float));
      }
    }
  }

  void apply(const RowOperation& operation) override {
    with_row_function(operation, [](const auto function) {
      for (std::uint32_t i = 0; i < function.count; ++i) function(i);
    });
  }

  void synchronize() override {}
  void run_after(Stream /*other*/) override {}
  void run_before(Stream /*other*/) override {}
  bool is_capturing(Stream /*other*/) const override { return false; }
  std::function<void()> record(const std::function<void()>& work) override { return work; }
  void bind_thread() const override {}

  std::unique_ptr<TableStore> make_store(const StoreOptions& options) override {
    return cpu::make_store(options, threads_);
  }
  std::unique_ptr<Router> make_router() override { return cpu::make_router(threads_); }

 private:
  ThreadPool threads_;
};

}  // namespace

std::unique_ptr<Device> open_device(unsigned threads) {
  instruction_set();  // A bad $HOTROW_ISA throws here, not halfway through an operation.
  return std::make_unique<CpuDevice>(threads);
}

}  // namespace hotrow::cpu
