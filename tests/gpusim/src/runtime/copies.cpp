// memcpy and memset, with the real runtime's rules about which of them block the host.
#include <cstring>

#include "base/stats.h"
#include "runtime/registry.h"
#include "runtime/streams.h"

using namespace gpusim;

namespace {

struct Extent {
  size_t width, height = 1;
};

// One side of a copy.
struct Region {
  u64 address, pitch, span;
  bool pageable;
  int device;  // by its number on the machine, or -1 for host memory

  Region(const char* call, const void* pointer, size_t pitch, Extent extent, bool must_be_on_device)
      : address(to_address(pointer)),
        pitch(pitch),
        span(pitch * (extent.height - 1) + extent.width) {
    require(pitch >= extent.width, cudaErrorInvalidPitchValue);
    const Allocation* a = memory().find(address);
    pageable = a == nullptr;
    device = pageable ? -1 : a->location();
    if (!pageable && a->is_reserved && a->granted.none())
      fail(cudaErrorInvalidValue, format("%s at %p: no device has access there", call, pointer));
    if (a != nullptr ? !a->contains(address, span)
                     : must_be_on_device || address == 0 || memory().is_device_address(address))
      fail(cudaErrorInvalidValue, format("%s of %lu bytes at %p: ", call, span, pointer) +
                                      memory().explain(address, span));
  }

  // The memory may have been freed since the operation was enqueued.
  u8* bytes(const Task& task) const {
    if (pageable) return reinterpret_cast<u8*>(address);
    const Allocation* a = memory().find(address);
    if (a == nullptr || !a->contains(address, span) || (a->is_reserved && a->granted.none()))
      throw DeviceError{cudaErrorIllegalAddress,
                        task.operation.name + ": " + memory().explain(address, span)};
    return a->host(address);
  }
};

const char* direction(const Region& to, const Region& from) {
  if (from.device < 0) return to.device < 0 ? "HtoH" : "HtoD";
  if (to.device < 0) return "DtoH";
  return to.device == from.device ? "DtoD" : "PtoP";
}

struct Request {
  const char* call;
  cudaStream_t stream = nullptr;

  bool is_async() const { return std::string_view(call).ends_with("Async"); }
};

void copy(Request request, void* destination, size_t to_pitch, const void* source,
          size_t from_pitch, Extent extent, cudaMemcpyKind kind) {
  require(kind >= cudaMemcpyHostToHost && kind <= cudaMemcpyDefault,
          cudaErrorInvalidMemcpyDirection);
  Stream& stream = resolve(request.stream);
  if (extent.width == 0 || extent.height == 0) return;
  const Region to(request.call, destination, to_pitch, extent,
                  kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice);
  const Region from(request.call, source, from_pitch, extent,
                    kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice);

  const bool on_device = to.device >= 0 && from.device >= 0;
  const bool on_host = to.device < 0 && from.device < 0;
  const bool managed = on_device && !(memory().is_device_address(to.address) &&
                                      memory().is_device_address(from.address));
  const bool captured = request.is_async() && stream.end.capture;
  const bool blocks =
      !captured && (request.is_async() ? to.pageable || on_host : !on_device || managed);
  if (blocks && !request.is_async()) require_safe_during_capture(request.call);
  std::shared_ptr<std::vector<u8>>
      staged;  // a pageable source can be reused as soon as the call returns
  if (from.pageable && !blocks && !captured)
    staged = std::make_shared<std::vector<u8>>(static_cast<const u8*>(source),
                                               static_cast<const u8*>(source) + from.span);

  enqueue(
      stream,
      {request.call, cudaGraphNodeTypeMemcpy, [=](Task& task) {
         u8* out = to.bytes(task);
         const u8* in = staged ? staged->data() : from.bytes(task);
         for (size_t row = 0; row < extent.height; ++row)
           std::memmove(out + row * to.pitch, in + row * from.pitch, extent.width);
         StatsLine line("copy", task.region, task.device);
         line.text("direction", direction(to, from)).count("bytes", extent.width * extent.height);
         line.count("pageable", to.pageable || from.pageable);
         return Step::kDone;
       }});
  if (blocks) synchronize(stream, request.call);
}

cudaError_t copy_2d(Request request, void* to, size_t to_pitch, const void* from, size_t from_pitch,
                    Extent extent, cudaMemcpyKind kind) {
  return api([&] { copy(request, to, to_pitch, from, from_pitch, extent, kind); }, request.call);
}

cudaError_t copy_1d(Request request, void* to, const void* from, size_t bytes,
                    cudaMemcpyKind kind) {
  return copy_2d(request, to, bytes, from, bytes, {bytes}, kind);
}

void* symbol_address(const void* symbol, size_t offset) {
  return reinterpret_cast<void*>(find_symbol(symbol).begin + offset);
}

cudaError_t fill(Request request, void* pointer, size_t pitch, int value, Extent extent) {
  return api(
      [&] {
        Stream& stream = resolve(request.stream);
        if (!extent.width || !extent.height) return;
        const Region to(request.call, pointer, pitch, extent, true);
        enqueue(stream, {request.call, cudaGraphNodeTypeMemset, [=](Task& task) {
                           u8* out = to.bytes(task);
                           for (size_t row = 0; row < extent.height; ++row)
                             std::memset(out + row * to.pitch, value, extent.width);
                           StatsLine("memset", task.region, task.device)
                               .count("bytes", extent.width * extent.height);
                           return Step::kDone;
                         }});
        if (!request.is_async() && !memory().is_device_address(to.address))
          synchronize(stream, request.call);
      },
      request.call);
}

}  // namespace

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return copy_1d({__func__}, to, from, bytes, kind);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return copy_1d({__func__, stream}, to, from, bytes, kind);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return copy_2d({__func__}, to, to_pitch, from, from_pitch, {width, height}, kind);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return copy_2d({__func__, stream}, to, to_pitch, from, from_pitch, {width, height}, kind);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes,
                                cudaStream_t stream) {
  return copy_1d({__func__, stream}, to, from, bytes, cudaMemcpyDeviceToDevice);
}

// Ordered after the earlier and before the later blocking work of all the devices involved.
cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
  return api([&] {
    require_device(to_device);
    require_device(from_device);
    Stream& stream = resolve(cudaStreamLegacy);
    for (int device : {to_device, from_device}) follow(stream, stream_order(legacy_stream(device)));
    copy({"cudaMemcpyPeer", cudaStreamLegacy}, to, bytes, from, bytes, {bytes},
         cudaMemcpyDeviceToDevice);
    for (int device : {to_device, from_device}) follow(legacy_stream(device), {stream.end.task});
  });
}

cudaError_t cudaMemcpyBatchAsync(void* const* to, const void* const* from, const size_t* bytes,
                                 size_t count, cudaMemcpyAttributes*, size_t*, size_t,
                                 cudaStream_t stream) {
  return api([&] {
    for (size_t i = 0; i < count; ++i)
      copy({"cudaMemcpyBatchAsync", stream}, to[i], bytes[i], from[i], bytes[i], {bytes[i]},
           cudaMemcpyDefault);
  });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return api([&] {
    copy({"cudaMemcpyToSymbol"}, symbol_address(symbol, offset), bytes, from, bytes, {bytes}, kind);
  });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return api([&] {
    copy({"cudaMemcpyToSymbolAsync", stream}, symbol_address(symbol, offset), bytes, from, bytes,
         {bytes}, kind);
  });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return api([&] {
    copy({"cudaMemcpyFromSymbol"}, to, bytes, symbol_address(symbol, offset), bytes, {bytes}, kind);
  });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  return api([&] {
    copy({"cudaMemcpyFromSymbolAsync", stream}, to, bytes, symbol_address(symbol, offset), bytes,
         {bytes}, kind);
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return fill({__func__}, pointer, bytes, value, {bytes});
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return fill({__func__, stream}, pointer, bytes, value, {bytes});
}

cudaError_t cudaMemset2D(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return fill({__func__}, pointer, pitch, value, {width, height});
}

cudaError_t cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return fill({__func__, stream}, pointer, pitch, value, {width, height});
}
