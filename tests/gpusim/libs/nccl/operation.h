// What a collective operation is, and the arithmetic of reductions.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>

#include "nccl/common.h"

namespace gpusim::nccl {

enum class Kind : std::uint8_t {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kAlltoAll,
  kGather,
  kScatter,
  kSend,
  kRecv
};

// Every operation moves blocks of `count` elements between ranks, in one of these patterns.
enum Trait : std::uint8_t {
  kFromRoot = 1,    // only the root has an input
  kToRoot = 2,      // only the root has an output
  kSplitInput = 4,  // the input holds one block for each rank
  kJoinOutput = 8,  // the output holds one block from each rank
  kReduces = 16,    // the output is the reduction of one block from each rank
  kPointToPoint = 32,
};

struct Pattern {
  const char* name;
  int traits;
};

constexpr auto kPatterns = std::to_array<Pattern>({
    {"ncclAllReduce", kReduces},
    {"ncclReduce", kReduces | kToRoot},
    {"ncclReduceScatter", kReduces | kSplitInput},
    {"ncclBroadcast", kFromRoot},
    {"ncclAllGather", kJoinOutput},
    {"ncclAlltoAll", kSplitInput | kJoinOutput},
    {"ncclGather", kJoinOutput | kToRoot},
    {"ncclScatter", kSplitInput | kFromRoot},
    {"ncclSend", kPointToPoint},
    {"ncclRecv", kPointToPoint},
});

// Calls `f` with a value of the C++ type that stores `type`.
template <class F>
auto with_type(ncclDataType_t type, F f) {
  switch (type) {
    case ncclInt8:
      return f(std::int8_t{});
    case ncclUint8:
      return f(std::uint8_t{});
    case ncclInt32:
      return f(std::int32_t{});
    case ncclUint32:
      return f(std::uint32_t{});
    case ncclInt64:
      return f(std::int64_t{});
    case ncclUint64:
      return f(std::uint64_t{});
    case ncclFloat16:
      return f(__half{});
    case ncclBfloat16:
      return f(__nv_bfloat16{});
    case ncclFloat32:
      return f(float{});
    case ncclFloat64:
      return f(double{});
    default:
      throw Error{ncclInvalidArgument,
                  "data type " + to_string(type) + " is invalid or not simulated"};
  }
}

// The arguments that all parties must agree on.
struct Signature {
  Kind kind;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;  // the peer, for a send or receive

  const char* name() const { return kPatterns[static_cast<int>(kind)].name; }
  bool has(Trait trait) const { return (kPatterns[static_cast<int>(kind)].traits & trait) != 0; }
  size_t block_bytes() const {
    return count * with_type(type, [](auto zero) { return sizeof zero; });
  }
  bool matches(const Signature& other) const {
    if (count != other.count || type != other.type) return false;
    return has(kPointToPoint) ||
           (kind == other.kind && reduction == other.reduction && root == other.root);
  }
  std::string describe() const {
    std::string text =
        std::string(name()) + "(count " + to_string(count) + ", type " + to_string(type);
    if (has(kReduces)) text += ", op " + to_string(reduction);
    if (has(kFromRoot) || has(kToRoot)) text += ", root " + to_string(root);
    return text + ")";
  }
};

// One rank's part in an operation.
struct Operation : Signature {
  const void* input;
  void* output;
  cudaStream_t stream;
  int rank, size;

  bool gives(int r) const { return !has(kFromRoot) || r == root; }
  bool takes(int r) const { return !has(kToRoot) || r == root; }
  size_t input_bytes() const {
    return kind != Kind::kRecv && gives(rank) ? block_bytes() * (has(kSplitInput) ? size : 1) : 0;
  }
  size_t output_bytes() const {
    return kind != Kind::kSend && takes(rank) ? block_bytes() * (has(kJoinOutput) ? size : 1) : 0;
  }
};

// Buffers may overlap only in the documented in-place arrangement.
inline void check_overlap(const Operation& op) {
  auto in = reinterpret_cast<std::uintptr_t>(op.input);
  auto out = reinterpret_cast<std::uintptr_t>(op.output);
  if (op.input_bytes() == 0 || op.output_bytes() == 0 || in + op.input_bytes() <= out ||
      out + op.output_bytes() <= in)
    return;
  const size_t own = op.rank * op.block_bytes();
  require(op.kind != Kind::kAlltoAll &&
              in + (op.has(kSplitInput) ? own : 0) == out + (op.has(kJoinOutput) ? own : 0),
          "the buffers overlap, but not as an in-place call requires");
}

// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                std::conditional_t<sizeof(T) == 8, double, float>>;

// One step of a reduction, rounded to T. Integers wrap.
template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if (op == ncclProd) return T(Wide<T>(a) * Wide<T>(b));
  if (op != ncclMax && op != ncclMin) return T(Wide<T>(a) + Wide<T>(b));
  if constexpr (std::is_integral_v<T>)
    return op == ncclMax ? std::max(a, b) : std::min(a, b);
  else
    return T(op == ncclMax ? std::fmax(Wide<T>(a), Wide<T>(b)) : std::fmin(Wide<T>(a), Wide<T>(b)));
}

// Reduces `blocks` blocks in rank order. As in the real library, an average scales floats before
// the sum and divides integers after it.
template <class T>
void reduce(ncclRedOp_t op, const T* in, size_t count, int blocks, T* out) {
  constexpr bool kInteger = std::is_integral_v<T>;
  const bool prescale = op == ncclAvg && !kInteger;
  auto term = [&](size_t i) {
    return prescale ? T(Wide<T>(in[i]) * Wide<T>(T(1.0 / blocks))) : in[i];
  };
  for (size_t i = 0; i < count; ++i) {
    T total = term(i);
    for (int block = 1; block < blocks; ++block)
      total = combine(op, total, term(block * count + i));
    if constexpr (kInteger)
      if (op == ncclAvg) total /= T(blocks);
    out[i] = total;
  }
}

}  // namespace gpusim::nccl
