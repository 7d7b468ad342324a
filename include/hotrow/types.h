#pragma once

#include <cstdint>
#include <span>

namespace hotrow {

// Every value is a legal key.
using Key = std::int64_t;

inline constexpr int kMaxDim = 4096;

// A cudaStream_t; the default is CUDA's default stream. The CPU back end ignores it.
struct Stream {
  void* handle = nullptr;
};

// How the rows of a bag become one row. Without weights, every weight is 1.
enum class Pooling : std::uint8_t {
  kSum,    // the weighted sum
  kMean,   // divided by the sum of the weights
  kSqrtN,  // divided by the root of the sum of their squares
};

// Cuts a list of keys into bags that each give one row. An empty bag, or one whose divisor is 0,
// gives zeros.
struct Bags {
  // Bag b holds keys [offsets[b], offsets[b + 1]), so this runs from 0 to the number of keys and
  // never falls. Leave it empty for one row per key.
  std::span<const std::int64_t> offsets{};
  Pooling pooling = Pooling::kSum;
  // One per key, or none.
  std::span<const float> weights{};
};

// When a shard applies a push.
enum class Updates : std::uint8_t {
  kSync,    // once every worker has pushed for the step
  kAsync,   // on arrival
  kQuorum,  // once enough pushes that are not stale have arrived, from any workers
};

// How an update combines several pushes. A quorum's mean is only of the gradients of whole
// variables.
enum class Reduction : std::uint8_t { kMean, kSum };

// Which shard owns a key.
enum class Sharding : std::uint8_t {
  kHash,    // each shard owns a range of a mixed hash
  kModulo,  // the key modulo the number of shards, taken non-negative
};

// Which shards get the parts of variables.
enum class Placement : std::uint8_t {
  kRoundRobin,
  kNameHash,  // as in ElasticDL
};

struct PushResult {
  // False if every shard refused it as stale, which only Updates::kQuorum does.
  bool accepted = true;
  // The highest of the shards' versions, each of which counts the updates that it has applied.
  std::uint64_t version = 0;
  // If some shards refused a push that others accepted, their share of its gradients is lost.
  std::uint32_t refusing_shards = 0;

  bool operator==(const PushResult&) const = default;
};

// Bytes of keys and values in a client's messages.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

// How floats travel between workers and shards. With 16 bits they are rounded to the nearest.
enum class Precision : std::uint8_t {
  kFloat32,
  kFloat16,   // 11 significant bits; Inf from 65,520 on, and 0 below 3e-8
  kBFloat16,  // 8 significant bits, and the range of a float
};

struct TableStats {
  std::uint64_t rows = 0;
  // Updates applied to the table.
  std::uint64_t steps = 0;
  // Row updates and assignments left out because they would have stored NaN or Inf.
  std::uint64_t skipped_rows = 0;

  bool operator==(const TableStats&) const = default;
};

}  // namespace hotrow
