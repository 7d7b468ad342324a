// Operands are small integers, so every result is exact whatever the order of summation.

#include <cublas_v2.h>

#include <cmath>
#include <random>

#include "cases.h"

#define BLAS(call) CHECK((call) == CUBLAS_STATUS_SUCCESS)
#define INVALID(call) CHECK((call) == CUBLAS_STATUS_INVALID_VALUE)

namespace {

using Floats = std::vector<float>;
constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
constexpr float kZero = 0, kOne = 1, kTwo = 2;

struct Handle {
  cublasHandle_t handle;
  Handle() { BLAS(cublasCreate(&handle)); }
  ~Handle() { BLAS(cublasDestroy(handle)); }
  // NOLINTNEXTLINE(google-explicit-constructor): It is passed wherever a handle is.
  operator cublasHandle_t() const { return handle; }
};

int pick(int low, int high) {
  static std::mt19937 random(1);
  return low + random() % (high - low + 1);
}

Floats integers(size_t n) {
  Floats values(n);
  for (float& value : values) value = pick(-3, 3);
  return values;
}

template <class To, class From>
std::vector<To> cast(const std::vector<From>& from) {
  std::vector<To> to;
  to.reserve(from.size());
  for (From value : from) to.push_back(To(float(value)));
  return to;
}

float at(const float* matrix, cublasOperation_t op, int ld, int i, int j) {
  return op == N ? matrix[i + j * ld] : matrix[j + i * ld];
}

// Random shapes, paddings, transposes and batch strides. The padding of C must survive.
template <class In, class Out>
void random_gemms(cudaDataType in, cudaDataType out, bool extended) {
  Handle h;
  for (int trial = 0; trial < 100; ++trial) {
    const auto op_a = cublasOperation_t(pick(0, 2));
    const auto op_b = cublasOperation_t(pick(0, 2));
    const int m = pick(1, 11);
    const int n = pick(1, 11);
    const int k = pick(0, 11);
    const int count = pick(1, 3);
    const int lda = std::max(1, op_a == N ? m : k) + pick(0, 2);
    const int ldb = std::max(1, op_b == N ? k : n) + pick(0, 2);
    const int ldc = m + pick(0, 2);
    const int sa = 150 * pick(0, 1);
    const int sb = 151;
    const int sc = 152;
    const float alpha = pick(-1, 2);
    const float beta = pick(-1, 2);
    Floats a = integers(460);
    Floats b = integers(460);
    Floats c = integers(460);
    Filled<In> da(cast<In>(a));
    Filled<In> db(cast<In>(b));
    Filled<Out> dc(cast<Out>(c));
    for (int batch = 0; batch < count; ++batch)
      for (int j = 0; j < n; ++j)
        for (int i = 0; i < m; ++i) {
          float sum = 0;
          for (int p = 0; p < k; ++p)
            sum += at(&a[std::ptrdiff_t{batch} * sa], op_a, lda, i, p) *
                   at(&b[std::ptrdiff_t{batch} * sb], op_b, ldb, p, j);
          float& target = c[batch * sc + i + j * ldc];
          target = alpha * sum + beta * target;
        }
    auto floats = [](void* p) { return static_cast<float*>(p); };
    if (extended && count == 1)
      BLAS(cublasGemmEx(h, op_a, op_b, m, n, k, &alpha, da.data, in, lda, db.data, in, ldb, &beta,
                        dc.data, out, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    else if (extended)
      BLAS(cublasGemmStridedBatchedEx(h, op_a, op_b, m, n, k, &alpha, da.data, in, lda, sa, db.data,
                                      in, ldb, sb, &beta, dc.data, out, ldc, sc, count,
                                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    else if (count == 1)
      BLAS(cublasSgemm(h, op_a, op_b, m, n, k, &alpha, floats(da.data), lda, floats(db.data), ldb,
                       &beta, floats(dc.data), ldc));
    else
      BLAS(cublasSgemmStridedBatched(h, op_a, op_b, m, n, k, &alpha, floats(da.data), lda, sa,
                                     floats(db.data), ldb, sb, &beta, floats(dc.data), ldc, sc,
                                     count));
    CHECK(cast<float>(dc.read()) == c);
  }
}

void gemm_matches_reference() {
  random_gemms<float, float>(CUDA_R_32F, CUDA_R_32F, false);
  random_gemms<float, float>(CUDA_R_32F, CUDA_R_32F, true);
  random_gemms<__half, float>(CUDA_R_16F, CUDA_R_32F, true);
  random_gemms<__half, __half>(CUDA_R_16F, CUDA_R_16F, true);
  random_gemms<__nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_32F, true);
  random_gemms<__nv_bfloat16, __nv_bfloat16>(CUDA_R_16BF, CUDA_R_16BF, true);
}

void zero_scalars_skip_operands() {
  Handle h;
  Filled<float> a({1, 2, 3, 4});
  Filled<float> nan(4, NAN);
  Filled<float> c(4, NAN);
  Filled<float> y(2, NAN);
  BLAS(cublasSgemm(h, N, N, 2, 2, 2, &kOne, a.data, 2, a.data, 2, &kZero, c.data, 2));
  CHECK(c.read() == Floats({7, 10, 15, 22}));
  BLAS(cublasSgemm(h, N, N, 2, 2, 2, &kZero, nan.data, 2, nan.data, 2, &kTwo, c.data, 2));
  CHECK(c.read() == Floats({14, 20, 30, 44}));
  BLAS(cublasSgeam(h, T, N, 2, 2, &kOne, a.data, 2, &kZero, nullptr, 2, c.data, 2));
  CHECK(c.read() == Floats({1, 3, 2, 4}));
  BLAS(cublasSgemv(h, N, 2, 2, &kOne, a.data, 2, a.data, 1, &kZero, y.data, 1));
  CHECK(y.read() == Floats({7, 10}));
}

void reduced_precision() {
  Handle h;
  const float x = 1 + 0x1p-10F + 0x1p-11F + 0x1p-20F;
  Filled<float> a(1, x);
  Filled<float> b(1, 1);
  Filled<float> c(1, 0);
  auto sgemm = [&] {
    BLAS(cublasSgemm(h, N, N, 1, 1, 1, &kOne, a.data, 1, b.data, 1, &kZero, c.data, 1));
    return c.read()[0];
  };
  auto gemm_ex = [&](cublasComputeType_t compute) {
    BLAS(cublasGemmEx(h, N, N, 1, 1, 1, &kOne, a.data, CUDA_R_32F, 1, b.data, CUDA_R_32F, 1, &kZero,
                      c.data, CUDA_R_32F, 1, compute, CUBLAS_GEMM_DEFAULT));
    return c.read()[0];
  };
  CHECK(sgemm() == x);
  CHECK(gemm_ex(CUBLAS_COMPUTE_32F_FAST_TF32) == 1 + 0x1p-9F);
  CHECK(gemm_ex(CUBLAS_COMPUTE_32F_FAST_16BF) == 1);
  BLAS(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
  CHECK(sgemm() == 1 + 0x1p-9F);
  CHECK(gemm_ex(CUBLAS_COMPUTE_32F_PEDANTIC) == x);

  // Half accumulation takes half scalars, and overflows.
  Filled<__half> big(8, 100.F);
  Filled<__half> sum(1, 0.F);
  const __half small = 0.125F;
  const __half zero = 0.F;
  for (int k : {2, 8}) {
    BLAS(cublasGemmEx(h, N, N, 1, 1, k, &small, big.data, CUDA_R_16F, 1, big.data, CUDA_R_16F, 8,
                      &zero, sum.data, CUDA_R_16F, 1, CUBLAS_COMPUTE_16F, CUBLAS_GEMM_DEFAULT));
    CHECK(float(sum.read()[0]) == (k == 2 ? 2500 : INFINITY));
  }
}

void vectors_and_increments() {
  Handle h;
  Filled<float> x({1, 2, 3, 4, 5});
  Filled<float> y({10, 20, 30});
  Filled<float> huge(Floats{3e30F, 4e30F});
  float result = -1;
  BLAS(cublasSaxpy(h, 3, &kTwo, x.data, -2, y.data, 1));
  CHECK(y.read() == Floats({20, 26, 32}));
  BLAS(cublasSscal(h, 2, &kTwo, y.data, 2));
  BLAS(cublasSscal(h, 2, &kTwo, y.data, -1));
  CHECK(y.read() == Floats({40, 26, 64}));
  BLAS(cublasSdot(h, 3, x.data, 2, y.data, -1, &result));
  CHECK(result == 64 + 3 * 26 + 5 * 40);
  BLAS(cublasSnrm2(h, 2, huge.data, 1, &result));
  CHECK(std::abs(result / 5e30F - 1) < 1e-6);
  BLAS(cublasSdot(h, 0, nullptr, 1, nullptr, 1, &result));
  CHECK(result == 0);

  Filled<float> a({1, 2, -9, 3, 4, -9, 5, 6});
  Filled<float> out(3, 1);  // 2 x 3, with lda 3
  BLAS(cublasSgemv(h, T, 2, 3, &kOne, a.data, 3, x.data, 1, &kTwo, out.data, -1));
  CHECK(out.read() == Floats({19, 13, 7}));
  BLAS(cublasSgemv(h, N, 2, 3, &kOne, a.data, 3, x.data, 2, &kZero, out.data, 2));
  CHECK(out.read() == Floats({35, 13, 44}));
  BLAS(cublasSger(h, 2, 3, &kTwo, x.data, 1, x.data, 2, a.data, 3));
  CHECK(a.read() == Floats({3, 6, -9, 9, 16, -9, 15, 26}));
  Filled<float> b({1, 2, 3, 4, 5, 6});  // 3 x 2
  BLAS(cublasSgeam(h, N, T, 2, 3, &kOne, a.data, 3, &kTwo, b.data, 3, a.data, 3));
  CHECK(a.read() == Floats({5, 14, -9, 13, 26, -9, 21, 38}));
}

// A graph keeps the value of a host scalar, and the address of a device one.
void streams_graphs_and_pointer_modes() {
  Handle h;
  cudaStream_t stream = new_stream();
  cudaStream_t seen = nullptr;
  Filled<float> x(Floats{3, 4});
  Filled<float> norm(1, 0);
  BLAS(cublasSetStream(h, stream));
  BLAS(cublasGetStream(h, &seen));
  CHECK(seen == stream);
  float factor = 2;
  cudaGraphExec_t graph = capture(stream, [&] {
    BLAS(cublasSscal(h, 2, &factor, x.data, 1));
    BLAS(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
    BLAS(cublasSnrm2(h, 2, x.data, 1, norm.data));
    BLAS(cublasSscal(h, 2, norm.data, x.data, 1));
  });
  factor = 0;
  OK(cudaGraphLaunch(graph, stream));
  OK(cudaGraphLaunch(graph, stream));
  OK(cudaStreamSynchronize(stream));
  CHECK(x.read() == Floats({24000, 32000}));
}

void bad_arguments() {
  Handle h;
  Filled<float> a(64, 1);
  Filled<float> c(64, 1);
  auto sgemm = [&](cublasOperation_t op_a, cublasOperation_t op_b, int m, int lda, int ldb,
                   int ldc) {
    return cublasSgemm(h, op_a, op_b, m, 3, 4, &kOne, a.data, lda, a.data, ldb, &kZero, c.data,
                       ldc);
  };
  BLAS(sgemm(N, N, 2, 2, 4, 2));
  BLAS(sgemm(T, T, 2, 4, 3, 2));
  BLAS(sgemm(N, N, 0, 1, 4, 1));
  INVALID(sgemm(N, N, 2, 1, 4, 2));
  INVALID(sgemm(N, N, 2, 2, 3, 2));
  INVALID(sgemm(N, N, 2, 2, 4, 1));
  INVALID(sgemm(T, T, 2, 3, 3, 2));
  INVALID(sgemm(T, T, 2, 4, 2, 2));
  INVALID(sgemm(N, N, 0, 0, 4, 1));
  INVALID(sgemm(N, N, -1, 2, 4, 2));
  INVALID(sgemm(CUBLAS_OP_CONJG, N, 2, 4, 4, 2));
  INVALID(cublasSgemm(h, N, N, 2, 2, 2, nullptr, a.data, 2, a.data, 2, &kZero, c.data, 2));
  INVALID(cublasSgemm(h, N, N, 2, 2, 2, &kOne, a.data, 2, c.data, 2, &kZero, c.data, 2));
  INVALID(cublasSgemv(h, T, 3, 2, &kOne, a.data, 2, a.data, 1, &kZero, c.data, 1));
  INVALID(cublasSgemv(h, N, 2, 2, &kOne, a.data, 2, a.data, 0, &kZero, c.data, 1));
  INVALID(cublasSgeam(h, T, N, 2, 2, &kOne, c.data, 2, &kOne, a.data, 2, c.data, 2));
  INVALID(cublasSetWorkspace(h, a.data + 1, 16));
  CHECK(cublasGemmEx(h, N, N, 1, 1, 1, &kOne, a.data, CUDA_R_32F, 1, a.data, CUDA_R_32F, 1, &kZero,
                     c.data, CUDA_R_16F, 1, CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(cublasSscal(nullptr, 1, &kOne, c.data, 1) == CUBLAS_STATUS_NOT_INITIALIZED);
  OK(cudaSetDevice(1));
  CHECK(sgemm(N, N, 2, 2, 4, 2) == CUBLAS_STATUS_EXECUTION_FAILED);
  Filled<float> remote(1, 1);
  const cudaStream_t remote_stream = new_stream();
  OK(cudaSetDevice(0));
  CHECK(cublasSscal(h, 1, &kOne, remote.data, 1) == CUBLAS_STATUS_EXECUTION_FAILED);
  BLAS(cublasSetStream(h, remote_stream));
  CHECK(cublasSscal(h, 1, &kOne, c.data, 1) == CUBLAS_STATUS_EXECUTION_FAILED);
}

void operand_out_of_bounds() {
  Handle h;
  Filled<float> a(3, 1);
  Filled<float> c(4, 0);
  cublasSgemm(h, N, N, 2, 2, 2, &kOne, a.data, 2, a.data, 2, &kZero, c.data, 2);
}

void freed_workspace() {
  Handle h;
  Filled<float> x(1, 1);
  BLAS(cublasSetWorkspace(h, Buffer<char>(4096).data, 4096));
  cublasSscal(h, 1, &kTwo, x.data, 1);
}

void missing_routine() {
  Handle h;
  double result = NAN;
  cublasDasum(h, 0, nullptr, 1, &result);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {CASE(gemm_matches_reference), CASE(zero_scalars_skip_operands), CASE(reduced_precision),
       CASE(vectors_and_increments), CASE(streams_graphs_and_pointer_modes),
       CASE(bad_arguments, "the leading dimension of A is 1 but must be at least 2"),
       CASE(operand_out_of_bounds, "gpusim", -SIGABRT), CASE(freed_workspace, "gpusim", -SIGABRT),
       CASE(missing_routine, "cublasDasum", 127)});
}
