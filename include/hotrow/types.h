// The rest of the API shares these small types: keys, bags, a job's rules, policies and counts.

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

// Each bag of keys gives one pooled row. An empty bag, or one whose divisor is 0, gives zeros.
struct Bags {
  // Bag b holds keys [offsets[b], offsets[b + 1]), so this runs from 0 to the number of keys and
  // never falls. Leave it empty for one row per key.
  std::span<const std::int64_t> offsets{};
  Pooling pooling = Pooling::kSum;
  // There is one weight per key, or none at all.
  std::span<const float> weights{};
  // This is subtracted from every offset, for keys and offsets that are parts of longer lists.
  std::int64_t first_offset = 0;
};

// When a shard applies a push.
enum class Updates : std::uint8_t {
  kSync,    // once every worker has pushed for the step
  kAsync,   // on arrival
  kQuorum,  // once enough pushes that are not stale have arrived, from any workers
};

// How an update combines pushes. A quorum averages only the gradients of whole variables.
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
  // False if it was refused as stale, which only Updates::kQuorum does. Then no shard has it.
  bool accepted = true;
  // The highest of the shards' versions, each of which counts the updates that it has applied.
  std::uint64_t version = 0;
  // The number of shards if the push was refused, and otherwise 0.
  std::uint32_t refusing_shards = 0;

  bool operator==(const PushResult&) const = default;
};

// Bytes of keys and values in a client's messages.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

// How floats are sent, stored or exported.
enum class Precision : std::uint8_t {
  kFloat32,
  kFloat16,   // 11 significant bits; at most 65,504, and 0 below 3e-8
  kBFloat16,  // 8 significant bits, and the range of a float
};

// Holds the bits of float16 or bfloat16 values, for rows or gradients that a caller has in those.
template <class Bits>
struct NarrowRows {
  std::span<Bits> values{};
  // kFloat32 means that there are none.
  Precision precision = Precision::kFloat32;
};

// Which rows a table gives up when it is full.
enum class Eviction : std::uint8_t {
  kNone,           // the call fails instead
  kLeastRecent,    // those unused for the most steps
  kLeastFrequent,  // those pulled in the fewest steps, up to 65,535, and then the least recent
};

// How a table stores its rows, and which ids have one. docs/memory.md explains the choices.
struct RowPolicy {
  // Only weights are stored in this precision, with stochastic rounding of updates. Arithmetic and
  // optimizer state stay in floats.
  Precision precision = Precision::kFloat32;
  Eviction eviction = Eviction::kNone;
  // A shard is also full once it has its share of this many rows; 0 for no limit.
  std::uint64_t max_rows = 0;
  // A row is removed if it is not pulled or written for this many of the table's steps; 0 never.
  std::uint32_t expiry_steps = 0;
  // An id gets a row once it has been pulled in this many steps, up to 65,535. Until then it gives
  // zeros, and its gradients are dropped.
  std::uint32_t admission = 1;

  bool operator==(const RowPolicy&) const = default;
};

// The figures are summed over the shards, each of which has counted events since it started.
struct TableOccupancy {
  // The memory of the index and records, spare room included, on the device and in the host tier.
  std::uint64_t bytes = 0;
  std::uint64_t host_bytes = 0;
  // A low estimate of the table's capacity if no other table grows, or 0 if nothing sets a limit.
  std::uint64_t rows_that_fit = 0;

  std::uint64_t evicted = 0;
  std::uint64_t expired = 0;
  // The distinct ids of each pull that got no row, because they had not been pulled often enough.
  // Pulls that a shard serves together count as one.
  std::uint64_t unadmitted = 0;
  // Calls that failed because the table was full.
  std::uint64_t refused_calls = 0;

  // With a host tier: the rows that GPU memory has room for, the keys pulled, and how many of those
  // had their row there.
  std::uint64_t gpu_rows = 0;
  std::uint64_t pulled_keys = 0;
  std::uint64_t gpu_hits = 0;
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
