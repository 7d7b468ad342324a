// A stand-in for libcublas.so.13: the single-precision and mixed-precision routines an MLP needs.
//
// Each call checks its arguments and enqueues one operation, which copies its operands into dense
// arrays, computes, and copies the result back. Every error is also printed. Routines that are not
// defined here fail in the dynamic loader with "undefined symbol".
//
// Where the real library's behaviour is undefined (a handle used on another device, an output that
// is also an input, batches writing one matrix) this one returns an error. Sums are not taken in
// the naive order, so that a test which expects bit equality with a plain loop fails here as on a
// GPU.

#include <cublas_v2.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device_scope.h"
#include "extension.h"

namespace {

// ---- Errors and handles ----

struct Error {
  cublasStatus_t status;
  std::string message;
};

void require(bool condition, const char* message,
             cublasStatus_t status = CUBLAS_STATUS_INVALID_VALUE) {
  if (!condition) throw Error{status, message};
}

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw Error{CUBLAS_STATUS_EXECUTION_FAILED, cudaGetErrorString(error)};
}

template <class T>
T& deref(T* pointer) {
  require(pointer, "null pointer");
  return *pointer;
}

template <class Body>
cublasStatus_t guarded(const char* name, Body body) {
  try {
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Error& e) {
    std::fprintf(stderr, "gpusim: %s: %s (%s)\n", name, e.message.c_str(),
                 cublasGetStatusName(e.status));
    return e.status;
  }
}

int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  return device;
}

struct Context {
  int device = 0;
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  cublasAtomicsMode_t atomics_mode = CUBLAS_ATOMICS_NOT_ALLOWED;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// Handles are serial numbers, so a destroyed one is never mistaken for a live one.
class Handles {
 public:
  cublasHandle_t add(const Context& context) {
    std::lock_guard lock(mutex_);
    auto handle = reinterpret_cast<cublasHandle_t>(++serial_);
    live_[handle] = context;
    return handle;
  }
  Context& at(cublasHandle_t handle) {
    std::lock_guard lock(mutex_);
    auto it = live_.find(handle);
    require(it != live_.end(), "the handle is null or was destroyed",
            CUBLAS_STATUS_NOT_INITIALIZED);
    return it->second;
  }
  void remove(cublasHandle_t handle) {
    std::lock_guard lock(mutex_);
    live_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<cublasHandle_t, Context> live_;
  std::uintptr_t serial_ = 0;
};

Handles& handles() {
  static auto* instance = new Handles;  // outlives the application's static destructors
  return *instance;
}

// ---- Operands ----

using Dense = std::vector<float>;  // column-major, no padding

size_t size_of(cudaDataType type) { return type == CUDA_R_32F ? 4 : 2; }

// Calls `f` with a value of the C++ type that stores `type`.
template <class F>
void with_type(cudaDataType type, F f) {
  if (type == CUDA_R_16F) return f(__half{});
  if (type == CUDA_R_16BF) return f(__nv_bfloat16{});
  f(float{});
}

// A rows x cols matrix in device memory. Strides are in elements; a vector's may be negative.
struct Operand {
  const char* data;
  cudaDataType type;
  std::int64_t rows, cols, row_stride, col_stride;

  size_t size() const { return rows * cols; }
  Operand transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }
  Operand advanced(std::int64_t elements) const {
    Operand moved = *this;
    moved.data += elements * static_cast<std::int64_t>(size_of(type));
    return moved;
  }

  // The rest may only be called from an enqueued operation.
  Dense load() const {
    Dense dense(size());
    visit(false, [&](auto& element, size_t i) { dense[i] = static_cast<float>(element); });
    return dense;
  }
  void store(const Dense& dense) const {
    visit(true,
          [&](auto& element, size_t i) { element = std::decay_t<decltype(element)>(dense[i]); });
  }

 private:
  template <class F>
  void visit(bool write, F f) const {
    if (size() == 0) return;
    with_type(type, [&](auto zero) {
      std::int64_t down = (rows - 1) * std::abs(row_stride),
                   across = (cols - 1) * std::abs(col_stride);
      auto* first =
          static_cast<decltype(zero)*>(gpusim_map(data, (down + across + 1) * sizeof zero, write));
      first += (row_stride < 0 ? down : 0) + (col_stride < 0 ? across : 0);
      for (std::int64_t j = 0; j < cols; ++j)
        for (std::int64_t i = 0; i < rows; ++i)
          f(first[i * row_stride + j * col_stride], j * rows + i);
    });
  }
};

const char* checked(const void* data, cudaDataType type) {
  require(reinterpret_cast<std::uintptr_t>(data) % size_of(type) == 0, "misaligned pointer");
  const int owner = gpusim_device_of(data);
  require(owner < 0 || owner == current_device(), "an operand is on another device",
          CUBLAS_STATUS_EXECUTION_FAILED);
  return static_cast<const char*>(data);
}

// op(stored matrix), which is rows x cols.
Operand matrix(const char* name, const void* data, cublasOperation_t op, int rows, int cols, int ld,
               cudaDataType type = CUDA_R_32F) {
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C, "unknown cublasOperation_t");
  require(rows >= 0 && cols >= 0, "negative dimension");
  if (op != CUBLAS_OP_N) return matrix(name, data, CUBLAS_OP_N, cols, rows, ld, type).transposed();
  if (ld < std::max(1, rows))
    throw Error{CUBLAS_STATUS_INVALID_VALUE,
                std::string("the leading dimension of ") + name + " is " + std::to_string(ld) +
                    " but must be at least " + std::to_string(std::max(1, rows))};
  return {checked(data, type), type, rows, cols, 1, ld};
}

Operand column(const float* data, int n, int increment) {
  return {checked(data, CUDA_R_32F), CUDA_R_32F, std::max(n, 0), 1, increment, 0};
}

// Alpha or beta: read at the call in host pointer mode, and when the operation runs in device mode.
class Scalar {
 public:
  Scalar(const Context& context, const void* pointer, cudaDataType type = CUDA_R_32F)
      : type_(type) {
    require(pointer, "alpha or beta is null");
    if (context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE)
      on_device_ = pointer;
    else
      value_ = read(pointer);
  }

  float get() const {
    return on_device_ ? read(gpusim_map(on_device_, size_of(type_), false)) : value_;
  }

 private:
  float read(const void* host) const {
    return type_ == CUDA_R_16F ? __half2float(*static_cast<const __half*>(host))
                               : *static_cast<const float*>(host);
  }

  cudaDataType type_ = CUDA_R_32F;
  const void* on_device_ = nullptr;
  float value_ = 0;
};

// ---- Arithmetic ----

enum class Rounding { None, Tf32, Half, Bfloat };

struct Precision {
  Rounding inputs = Rounding::None;
  Rounding sums = Rounding::None;
};

// Keeps ten bits of the significand, ties to even.
float to_tf32(float x) {
  if (!std::isfinite(x)) return x;
  std::uint32_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
  std::memcpy(&x, &bits, sizeof bits);
  return x;
}

void round_all(Rounding rounding, float* x, size_t n) {
  if (rounding == Rounding::Tf32) std::transform(x, x + n, x, to_tf32);
  if (rounding == Rounding::Half)
    std::transform(x, x + n, x, [](float v) { return float(__half(v)); });
  if (rounding == Rounding::Bfloat)
    std::transform(x, x + n, x, [](float v) { return float(__nv_bfloat16(v)); });
}

// sum += the four columns starting at `a`, weighted by b[0..3].
void add_four_columns(float* __restrict sum, const float* a, size_t m, const float* b) {
  const float b0 = b[0], b1 = b[1], b2 = b[2], b3 = b[3];
  for (size_t i = 0; i < m; ++i)
    sum[i] += (a[i] * b0 + a[m + i] * b1) + (a[2 * m + i] * b2 + a[3 * m + i] * b3);
}

Dense product(const Operand& left, const Operand& right, Precision precision) {
  const size_t m = left.rows, k = left.cols, n = right.cols;
  Dense a = left.load(), b = right.load(), c(m * n);
  round_all(precision.inputs, a.data(), a.size());
  round_all(precision.inputs, b.data(), b.size());
  a.resize(m * ((k + 3) / 4 * 4));
  for (size_t j = 0; j < n; ++j) {
    for (size_t p = 0; p < k; p += 4) {
      float weights[4] = {};
      std::copy_n(&b[j * k + p], std::min<size_t>(4, k - p), weights);
      add_four_columns(&c[j * m], &a[p * m], m, weights);
      round_all(precision.sums, &c[j * m], m);
    }
  }
  return c;
}

// sum += weight * term(), where a zero weight means that the term is not even read.
template <class Term>
void add_scaled(Dense& sum, float weight, Term term) {
  if (weight == 0) return;
  Dense values = term();
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * values[i];
}

// c = alpha a b + beta c
void multiply(float alpha, const Operand& a, const Operand& b, float beta, const Operand& c,
              Precision precision = {}) {
  Dense result(c.size());
  add_scaled(result, a.cols ? alpha : 0, [&] { return product(a, b, precision); });
  add_scaled(result, beta, [&] { return c.load(); });
  c.store(result);
}

// c = alpha a + beta b
void combine(float alpha, const Operand& a, float beta, const Operand& b, const Operand& c) {
  Dense result(c.size());
  add_scaled(result, alpha, [&] { return a.load(); });
  add_scaled(result, beta, [&] { return b.load(); });
  c.store(result);
}

double dot(const Dense& x, const Dense& y) {
  double sum = 0;
  for (size_t i = 0; i < x.size(); ++i) sum += double(x[i]) * y[i];
  return sum;
}

// ---- Launching ----

// One call of a computing routine.
struct Call {
  const char* name;
  const Context& context;

  Scalar scalar(const void* pointer, cudaDataType type = CUDA_R_32F) const {
    return {context, pointer, type};
  }

  void enqueue(std::function<void()> work) const {
    using Work = std::function<void()>;
    auto run = [work = std::move(work), workspace = context.workspace,
                bytes = context.workspace_bytes] {
      // The workspace must still be allocated, and its contents do not survive.
      if (bytes)
        std::memset(gpusim_map(workspace, bytes, true), 0xff, std::min<size_t>(bytes, 4096));
      work();
    };
    auto step = [](void* arg) {
      (*static_cast<Work*>(arg))();
      return true;
    };
    const cudaError_t earlier = cudaPeekAtLastError();
    gpusim_enqueue(
        context.stream, name, step, [](void* arg) { delete static_cast<Work*>(arg); },
        new Work(run));
    if (cudaError_t error = cudaPeekAtLastError(); error != earlier) check_cuda(error);
  }

  // For routines that return a number. In host pointer mode they wait for it.
  void deliver(float* result, std::function<float()> compute) const {
    require(result, "result is null");
    if (context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE)
      return enqueue([compute, out = column(result, 1, 1)] { out.store({compute()}); });
    auto value = std::make_shared<float>();
    enqueue([compute, value] { *value = compute(); });
    check_cuda(cudaStreamSynchronize(context.stream));
    *result = *value;
  }
};

template <class Body>
cublasStatus_t routine(const char* name, cublasHandle_t handle, Body body) {
  return guarded(name, [&] {
    const Context& context = handles().at(handle);
    require(context.device == current_device(),
            "the handle was created on another device than the current one",
            CUBLAS_STATUS_EXECUTION_FAILED);
    int stream_device = 0;
    check_cuda(cudaStreamGetDevice(context.stream, &stream_device));
    require(stream_device == context.device, "the stream is on another device",
            CUBLAS_STATUS_EXECUTION_FAILED);
    body(Call{name, context});
  });
}

// ---- GEMM ----

int without_flags(cublasMath_t mode) {
  return mode &
         ~(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH);
}

Rounding tf32_unless_overridden() {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  return setting && !std::strcmp(setting, "0") ? Rounding::None : Rounding::Tf32;
}

// Accepts the documented type combinations. Whenever precision may be dropped, it is.
Precision precision_of(cublasComputeType_t compute, cublasMath_t math, cudaDataType in,
                       cudaDataType out) {
  const bool single = in == CUDA_R_32F && out == CUDA_R_32F;
  const bool mixed = (in == CUDA_R_16F || in == CUDA_R_16BF) && (out == in || out == CUDA_R_32F);
  auto when = [](bool supported, Precision precision) {
    require(supported, "this combination of types is invalid or not simulated",
            CUBLAS_STATUS_NOT_SUPPORTED);
    return precision;
  };
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      return when(in == CUDA_R_16F && out == CUDA_R_16F, {Rounding::None, Rounding::Half});
    case CUBLAS_COMPUTE_32F:
      if (single && without_flags(math) == CUBLAS_TF32_TENSOR_OP_MATH)
        return {tf32_unless_overridden()};
      if (single && without_flags(math) == CUBLAS_TENSOR_OP_MATH) return {Rounding::Half};
      [[fallthrough]];
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return when(single || mixed, {});
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return when(single, {tf32_unless_overridden()});
    case CUBLAS_COMPUTE_32F_FAST_16F:
      return when(single, {Rounding::Half});
    case CUBLAS_COMPUTE_32F_FAST_16BF:
      return when(single, {Rounding::Bfloat});
    default:
      return when(false, {});
  }
}

struct Batch {
  const void* data;
  cudaDataType type;
  int ld;
  long long stride = 0;
};

void gemm(const Call& call, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
          const void* alpha, Batch as, Batch bs, const void* beta, Batch cs, int count = 1,
          cublasComputeType_t compute = CUBLAS_COMPUTE_32F,
          cublasGemmAlgo_t algo = CUBLAS_GEMM_DEFAULT) {
  require(as.type == bs.type, "A and B have different types", CUBLAS_STATUS_NOT_SUPPORTED);
  require((algo >= CUBLAS_GEMM_DEFAULT && algo <= CUBLAS_GEMM_ALGO23) ||
              algo == CUBLAS_GEMM_AUTOTUNE ||
              (algo >= CUBLAS_GEMM_DEFAULT_TENSOR_OP && algo <= CUBLAS_GEMM_ALGO15_TENSOR_OP),
          "unknown cublasGemmAlgo_t");
  Precision precision = precision_of(compute, call.context.math_mode, as.type, cs.type);
  Operand a = matrix("A", as.data, op_a, m, k, as.ld, as.type);
  Operand b = matrix("B", bs.data, op_b, k, n, bs.ld, bs.type);
  Operand c = matrix("C", cs.data, CUBLAS_OP_N, m, n, cs.ld, cs.type);
  require(count >= 0, "negative batch count");
  if (c.size() == 0 || count == 0) return;
  require(c.data, "C is null");
  require(k == 0 || (c.data != a.data && c.data != b.data), "C is also an input");
  require(count == 1 || cs.stride != 0, "every batch writes the same C");
  cudaDataType scale = precision.sums == Rounding::Half ? CUDA_R_16F : CUDA_R_32F;
  call.enqueue([=, alpha = call.scalar(alpha, scale), beta = call.scalar(beta, scale)] {
    for (int i = 0; i < count; ++i)
      multiply(alpha.get(), a.advanced(i * as.stride), b.advanced(i * bs.stride), beta.get(),
               c.advanced(i * cs.stride), precision);
  });
}

struct StatusText {
  cublasStatus_t status;
  const char* name;
  const char* description;
};

StatusText text_of(cublasStatus_t status) {
#define STATUS(name, description)                             \
  {                                                           \
    CUBLAS_STATUS_##name, "CUBLAS_STATUS_" #name, description \
  }
  static constexpr StatusText kTexts[] = {
      STATUS(SUCCESS, "success"),
      STATUS(NOT_INITIALIZED, "the library was not initialized"),
      STATUS(ALLOC_FAILED, "the resource allocation failed"),
      STATUS(INVALID_VALUE, "an unsupported value or parameter was passed to the function"),
      STATUS(ARCH_MISMATCH,
             "the function requires an architectural feature absent from the device"),
      STATUS(MAPPING_ERROR, "an access to GPU memory space failed"),
      STATUS(EXECUTION_FAILED, "the function failed to launch on the GPU"),
      STATUS(INTERNAL_ERROR, "an internal operation failed"),
      STATUS(NOT_SUPPORTED, "the requested functionality is not supported"),
      STATUS(LICENSE_ERROR, "the license check failed"),
  };
#undef STATUS
  for (const StatusText& text : kTexts)
    if (text.status == status) return text;
  return {status, "unrecognized status", "unrecognized status"};
}

}  // namespace

// ---- Handles and settings. The header gives these C linkage and their _v2 names. ----

const char* cublasGetStatusName(cublasStatus_t status) { return text_of(status).name; }
const char* cublasGetStatusString(cublasStatus_t status) { return text_of(status).description; }
size_t cublasGetCudartVersion() { return CUDART_VERSION; }

cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
  return guarded(__func__, [&] { deref(version) = CUBLAS_VERSION; });
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  return guarded(__func__, [&] {
    require(type == MAJOR_VERSION || type == MINOR_VERSION || type == PATCH_LEVEL,
            "unknown property");
    deref(value) = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
                   : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                           : CUBLAS_VER_PATCH;
  });
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return guarded(__func__, [&] {
    require(handle, "null pointer");
    Context context;
    require(cudaGetDevice(&context.device) == cudaSuccess, "no device",
            CUBLAS_STATUS_NOT_INITIALIZED);
    require(cudaSetDevice(context.device) == cudaSuccess, "no context",
            CUBLAS_STATUS_NOT_INITIALIZED);
    *handle = handles().add(context);
  });
}

// Like the real one, waits for everything on the handle's device.
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return guarded(__func__, [&] {
    check_cuda(cudaSetDevice(current_device()));  // It may make a context on this device too.
    const gpusim::DeviceScope scope(handles().at(handle).device);
    handles().remove(handle);
    check_cuda(scope.status());
    check_cuda(cudaDeviceSynchronize());
  });
}

// Also returns to the default workspace, as documented.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return guarded(__func__, [&] {
    Context& context = handles().at(handle);
    context.stream = stream;
    context.workspace_bytes = 0;
  });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return guarded(__func__, [&] { deref(stream) = handles().at(handle).stream; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return guarded(__func__, [&] {
    Context& context = handles().at(handle);
    require(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0,
            "the workspace is not aligned to 256 bytes");
    context.workspace = workspace;
    context.workspace_bytes = workspace ? bytes : 0;
  });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return guarded(__func__, [&] {
    require(mode == CUBLAS_POINTER_MODE_HOST || mode == CUBLAS_POINTER_MODE_DEVICE,
            "unknown pointer mode");
    handles().at(handle).pointer_mode = mode;
  });
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).pointer_mode; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return guarded(__func__, [&] {
    require(without_flags(mode) >= 0 && without_flags(mode) <= CUBLAS_FP32_EMULATED_BF16X9_MATH,
            "unknown math mode");
    handles().at(handle).math_mode = mode;
  });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).math_mode; });
}

cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode) {
  return guarded(__func__, [&] {
    require(mode == CUBLAS_ATOMICS_NOT_ALLOWED || mode == CUBLAS_ATOMICS_ALLOWED,
            "unknown atomics mode");
    handles().at(handle).atomics_mode = mode;
  });
}

cublasStatus_t cublasGetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).atomics_mode; });
}

// ---- Level 1 ----

cublasStatus_t cublasSaxpy(cublasHandle_t handle, int n, const float* alpha, const float* x,
                           int incx, float* y, int incy) {
  return routine(__func__, handle, [&](Call call) {
    if (n <= 0) return;
    require(incy != 0 || n == 1, "incy is zero");
    call.enqueue([alpha = call.scalar(alpha), x = column(x, n, incx), y = column(y, n, incy)] {
      combine(alpha.get(), x, 1, y, y);
    });
  });
}

// Multiplies even by zero, so it cannot be used to clear uninitialised memory.
cublasStatus_t cublasSscal(cublasHandle_t handle, int n, const float* alpha, float* x, int incx) {
  return routine(__func__, handle, [&](Call call) {
    if (n <= 0 || incx <= 0) return;
    call.enqueue([alpha = call.scalar(alpha), x = column(x, n, incx)] {
      Dense values = x.load();
      const float factor = alpha.get();
      for (float& value : values) value *= factor;
      x.store(values);
    });
  });
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float* x, int incx, const float* y,
                          int incy, float* result) {
  return routine(__func__, handle, [&](Call call) {
    call.deliver(result, [x = column(x, n, incx), y = column(y, n, incy)] {
      return dot(x.load(), y.load());
    });
  });
}

cublasStatus_t cublasSnrm2(cublasHandle_t handle, int n, const float* x, int incx, float* result) {
  return routine(__func__, handle, [&](Call call) {
    call.deliver(result, [x = column(x, incx > 0 ? n : 0, incx)] {
      Dense values = x.load();
      return std::sqrt(dot(values, values));
    });
  });
}

// ---- Level 2 ----

cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t trans, int m, int n,
                           const float* alpha, const float* A, int lda, const float* x, int incx,
                           const float* beta, float* y, int incy) {
  return routine(__func__, handle, [&](Call call) {
    // Unlike in GEMM, m and n describe A as it is stored.
    const int rows = trans == CUBLAS_OP_N ? m : n, cols = trans == CUBLAS_OP_N ? n : m;
    Operand a = matrix("A", A, trans, rows, cols, lda);
    require(incx != 0 && incy != 0, "an increment is zero");
    if (a.size() == 0) return;
    require(y != x && y != A, "y is null or also an input");
    call.enqueue([a, alpha = call.scalar(alpha), beta = call.scalar(beta),
                  x = column(x, cols, incx),
                  y = column(y, rows, incy)] { multiply(alpha.get(), a, x, beta.get(), y); });
  });
}

cublasStatus_t cublasSger(cublasHandle_t handle, int m, int n, const float* alpha, const float* x,
                          int incx, const float* y, int incy, float* A, int lda) {
  return routine(__func__, handle, [&](Call call) {
    Operand a = matrix("A", A, CUBLAS_OP_N, m, n, lda);
    require(incx != 0 && incy != 0, "an increment is zero");
    if (a.size() == 0) return;
    call.enqueue([a, alpha = call.scalar(alpha), x = column(x, m, incx), y = column(y, n, incy)] {
      multiply(alpha.get(), x, y.transposed(), 1, a);
    });
  });
}

// ---- Level 3 ----

cublasStatus_t cublasSgeam(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, const float* alpha,
                           const float* A, int lda, const float* beta, const float* B, int ldb,
                           float* C, int ldc) {
  return routine(__func__, handle, [&](Call call) {
    Operand a = matrix("A", A, transa, m, n, lda), b = matrix("B", B, transb, m, n, ldb);
    Operand c = matrix("C", C, CUBLAS_OP_N, m, n, ldc);
    if (c.size() == 0) return;
    require(C != A || (transa == CUBLAS_OP_N && lda == ldc),
            "in place, A must be untransposed and lda equal ldc");
    require(C != B || (transb == CUBLAS_OP_N && ldb == ldc),
            "in place, B must be untransposed and ldb equal ldc");
    call.enqueue([a, b, c, alpha = call.scalar(alpha), beta = call.scalar(beta)] {
      combine(alpha.get(), a, beta.get(), b, c);
    });
  });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* A, int lda, const float* B, int ldb, const float* beta,
                           float* C, int ldc) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {A, CUDA_R_32F, lda}, {B, CUDA_R_32F, ldb}, beta,
         {C, CUDA_R_32F, ldc});
  });
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float* alpha, const float* A, int lda,
                                         long long strideA, const float* B, int ldb,
                                         long long strideB, const float* beta, float* C, int ldc,
                                         long long strideC, int count) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {A, CUDA_R_32F, lda, strideA},
         {B, CUDA_R_32F, ldb, strideB}, beta, {C, CUDA_R_32F, ldc, strideC}, count);
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algo) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {A, Atype, lda}, {B, Btype, ldb}, beta,
         {C, Ctype, ldc}, 1, compute, algo);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void* alpha, const void* A, cudaDataType Atype, int lda, long long strideA, const void* B,
    cudaDataType Btype, int ldb, long long strideB, const void* beta, void* C, cudaDataType Ctype,
    int ldc, long long strideC, int count, cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {A, Atype, lda, strideA}, {B, Btype, ldb, strideB},
         beta, {C, Ctype, ldc, strideC}, count, compute, algo);
  });
}
