// Device arithmetic against the host: the toolkit's own host versions of the f16, bf16 and fp8
// conversions, the C library, and plain C++ for the integer intrinsics.
#include <cuda/std/bit>
#include <cuda/std/cmath>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "check.h"

using u32 = unsigned;
using u64 = unsigned long long;
using s64 = long long;
using cuda::std::bit_cast;

template <class F>
__global__ void apply(F f, const u64* in, u64* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = f(in[i], in[i ^ 1], in[i ^ 2]);
}

// Every 16-bit pattern in the low bits, with random, tie and edge patterns above.
const std::vector<u64>& inputs() {
  static const std::vector<u64> all = [] {
    std::mt19937_64 random(1);
    std::vector<u64> v;
    v.reserve(2 * 65536 + 1024);
    for (u64 i = 0; i < 65536; ++i) v.push_back(random() << 16 | i);
    for (u64 i = 0; i < 65536; ++i) v.push_back(i << 48 | i << 16 | (random() & 0xf000));
    for (u64 i = 0; i < 1024; ++i)
      v.push_back(i % 3 ? random() >> random() % 64 : random() % 5 - 2);
    return v;
  }();
  return all;
}

int failures = 0;

template <class F, class Agrees>
void compare(const char* name, F f, Agrees agrees) {
  const std::vector<u64>& in = inputs();
  Buffer<u64> input(in);
  Buffer<u64> output(in.size());
  apply<<<in.size() / 256, 256>>>(f, input.data, output.data);
  const std::vector<u64> got = output.read();
  for (size_t i = 0; i < in.size(); ++i) {
    if (agrees(got[i], in[i], in[i ^ 1], in[i ^ 2])) continue;
    std::printf("FAILED: %s = %llx for a=%llx b=%llx c=%llx\n", name, got[i], in[i], in[i ^ 1],
                in[i ^ 2]);
    ++failures;
    return;
  }
}

// Results as bits, with all NaNs alike.
template <class T>
__host__ __device__ u64 bits(T x) {
  return u64(x);
}
__host__ __device__ u64 bits(float x) { return cuda::std::isnan(x) ? ~0ULL : bit_cast<u32>(x); }
__host__ __device__ u64 bits(double x) { return cuda::std::isnan(x) ? ~0ULL : bit_cast<u64>(x); }
__host__ __device__ u64 bits(half x) { return bits(__half2float(x)); }
__host__ __device__ u64 bits(nv_bfloat16 x) { return bits(__bfloat162float(x)); }
__host__ __device__ u64 bits(const half2& x) { return bits(x.x) ^ bits(x.y) << 32; }
__host__ __device__ u64 bits(const nv_bfloat162& x) { return bits(x.x) ^ bits(x.y) << 32; }

__host__ __device__ float f32(u64 x) { return bit_cast<float>(static_cast<u32>(x)); }
__host__ __device__ double f64(u64 x) { return bit_cast<double>(x); }
__host__ __device__ half f16(u64 x) { return __ushort_as_half(x); }
__host__ __device__ nv_bfloat16 bf16(u64 x) { return __ushort_as_bfloat16(x); }
__host__ __device__ half2 f16x2(u64 x) { return {f16(x), f16(x >> 16)}; }
__host__ __device__ nv_bfloat162 bf16x2(u64 x) { return {bf16(x), bf16(x >> 16)}; }

bool close(double got, double want, double tolerance) {
  return bits(got) == bits(want) || std::fabs(got - want) <= tolerance * std::fabs(want) + 1e-37;
}

// An expression can use any of three operands.
#define OPERANDS \
  u64 a __attribute__((unused)), u64 b __attribute__((unused)), u64 c __attribute__((unused))
#define EQUAL(device, host)                                      \
  compare(                                                       \
      #device, [] __device__(OPERANDS) { return bits(device); }, \
      [](u64 got, OPERANDS) { return got == bits(host); })
#define SAME(expression) EQUAL(expression, expression)
#define CLOSE(expression, tolerance)                                             \
  compare(                                                                       \
      #expression, [] __device__(OPERANDS) { return bits(double(expression)); }, \
      [](u64 got, OPERANDS) { return close(f64(got), expression, tolerance); })

// clang-format off
void conversions() {
  SAME(f16(a)); SAME(bf16(a));
  SAME(__float2half_rn(f32(a))); SAME(__float2half_rz(f32(a))); SAME(__float2half_rd(f32(a))); SAME(__float2half_ru(f32(a)));
  SAME(__float2bfloat16_rn(f32(a))); SAME(__float2bfloat16_rz(f32(a))); SAME(__float2bfloat16_rd(f32(a))); SAME(__float2bfloat16_ru(f32(a)));
  SAME(__double2half(f64(a))); SAME(__double2bfloat16(f64(a)));
  SAME(__floats2half2_rn(f32(a), f32(b))); SAME(__floats2bfloat162_rn(f32(a), f32(b)));
  SAME(__int2half_rn(short(a))); SAME(__half2int_rz(f16(a))); SAME(__half2ushort_rz(f16(a))); SAME(__bfloat162ll_rz(bf16(a)));
  SAME(__nv_cvt_float_to_fp8(fabsf(f32(a)), __NV_SATFINITE, __NV_E4M3)); SAME(__nv_cvt_float_to_fp8(fabsf(f32(a)), __NV_SATFINITE, __NV_E5M2));
  SAME(half(__nv_cvt_fp8_to_halfraw(a, __NV_E4M3)));
  SAME(float(f64(a))); SAME(double(f32(a))); SAME(float(a)); SAME(float(int(a))); SAME(double(s64(a)));
  SAME(rintf(f32(a))); SAME(floor(f64(a))); SAME(truncf(f32(a)));
  EQUAL(__float2int_rd(f32(a)), f32(a) != f32(a) ? 0 : int(std::fmin(std::fmax(std::floor(double(f32(a))), -0x1p31), 0x1p31 - 1)));
  EQUAL(__uint2float_rz(a), float(u32(a)) > double(u32(a)) ? std::nextafterf(u32(a), 0) : float(u32(a)));
}

void floating_point() {
  SAME(__hadd(f16(a), f16(b))); SAME(__hmul2(f16x2(a), f16x2(b))); SAME(__hsub2(bf16x2(a), bf16x2(b))); SAME(__hmul(bf16(a), bf16(b)));
  SAME(__hmax(f16(a), f16(b))); SAME(__hmin_nan(bf16(a), bf16(b | 1))); SAME(__hneg(f16(a))); SAME(__habs2(bf16x2(a)));
  SAME(__hlt(f16(a), f16(b))); SAME(__hgeu(bf16(a), bf16(b))); SAME(__hle2(f16x2(a), f16x2(b))); SAME(__hgt2_mask(bf16x2(a), bf16x2(b)));
  EQUAL(__hfma(f16(a), f16(b), f16(c)), __double2half(double(f16(a)) * double(f16(b)) + double(f16(c))));
  SAME(f32(a) + f32(b)); SAME(f32(a) / f32(b)); SAME(fmaf(f32(a), f32(b), f32(c))); SAME(sqrtf(f32(a)));
  SAME(f64(a) * f64(b)); SAME(fma(f64(a), f64(b), f64(c))); SAME(copysignf(f32(a), f32(b))); SAME(f32(a) < f32(b)); SAME(!(f64(a) >= f64(b)));
  EQUAL(__fmul_ru(f32(a), f32(b)) >= __fmul_rd(f32(a), f32(b)), f32(a) * f32(b) == f32(a) * f32(b));
  EQUAL(__saturatef(f32(a)), f32(a) > 0 ? std::fmin(f32(a), 1.F) : 0.F);
  CLOSE(expf(f32(a)), 1e-6); CLOSE(logf(f32(a)), 1e-6); CLOSE(sinf(f32(a)), 1e-6); CLOSE(tanhf(f32(a)), 1e-6); CLOSE(log1pf(f32(a)), 1e-6);
  CLOSE(powf(fabsf(f32(a)), short(b | 1) / 8192.F), 1e-6); CLOSE(exp(f64(a)), 1e-14); CLOSE(log(f64(a)), 1e-14); CLOSE(cos(f64(a)), 1e-14);
}

u32 byte_permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  const u64 bytes = u64{b} << 32 | a;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

u64 reversed(u64 x) {
  u64 result = 0;
  for (int i = 0; i < 64; ++i) result |= (x >> i & 1) << (63 - i);
  return result;
}

__device__ int field(int x, u32 position, u32 length) {
  asm("bfe.s32 %0, %0, %1, %2;" : "+r"(x) : "r"(position), "r"(length));
  return x;
}

void integers() {
  using u128 = unsigned __int128;
  SAME(a / (b | 1)); SAME(int(a) % (short(b) | 2)); SAME(s64(a) >> b % 64); SAME(u32(a) << b % 32); SAME(short(a) * (signed char)(b));
  SAME(a % 1000003); SAME(int(a) / 7); EQUAL(min(int(a), int(b)), std::min(int(a), int(b))); EQUAL(max(a, b), std::max(a, b)); SAME(u32(a) >> 5 & 0x3ff); SAME(a << 13 | a >> 51);
  SAME(u64((u128(a) << 64 | b) * c + a >> 61)); SAME(u64((u128(a) << 64 | b) - (u128(c) << 9) >> 40)); SAME(u64((u128(a) << 64 | b) / (c | 1)));
  EQUAL(__umul64hi(a, b), u64(u128(a) * b >> 64)); EQUAL(__mulhi(a, b), int(s64(int(a)) * int(b) >> 32));
  EQUAL(__popcll(a), __builtin_popcountll(a)); EQUAL(__clz(a), cuda::std::countl_zero(u32(a))); EQUAL(__ffsll(a), __builtin_ffsll(a));
  EQUAL(__brevll(a), reversed(a)); EQUAL(__byte_perm(a, b, c), byte_permute(a, b, c));
  EQUAL(__funnelshift_l(a, b, c), u32((b << 32 | u32(a)) << c % 32 >> 32));
  EQUAL(field(a, b % 16, c % 16 + 1), int(u32(a) << (31 - b % 16 - c % 16)) >> (31 - c % 16));
  EQUAL(__fns(a, 0, 1), u32(__builtin_ffs(a) - 1));
}
// clang-format on

int main() {
  conversions();
  floating_point();
  integers();
  CHECK(failures == 0);
  std::puts("passed");
}
