#include "host/rows/table_spec.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <bit>
#include <numeric>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/rows/usage.h"

namespace hotrow {

void validate_dim(std::int64_t dim, const std::string& table_name) {
  require(dim >= 1 && dim <= kMaxDim, "table '{}': dim must be from 1 to {}, not {}", table_name,
          kMaxDim, dim);
}

std::string list_of_tables(std::span<const std::string> names) {
  constexpr std::size_t kMostListed = 30;
  if (names.empty()) return "there are no tables";
  return fmt::format("the tables are '{}'{}",
                     fmt::join(names.first(std::min(names.size(), kMostListed)), "', '"),
                     names.size() > kMostListed ? " and more" : "");
}

std::string describe_policy(const RowPolicy& policy) {
  std::string text;
  if (policy.precision != Precision::kFloat32)
    text += policy.precision == Precision::kFloat16 ? ", float16 rows" : ", bfloat16 rows";
  if (policy.eviction != Eviction::kNone)
    text += policy.eviction == Eviction::kLeastRecent ? ", LRU eviction" : ", LFU eviction";
  if (policy.max_rows != 0) text += fmt::format(", at most {} rows", policy.max_rows);
  if (policy.expiry_steps != 0) text += fmt::format(", expiry after {} steps", policy.expiry_steps);
  if (policy.admission != 1)
    text += fmt::format(", admission after {} sightings", policy.admission);
  return text;
}

std::uint64_t table_id(const std::string& name) { return XXH3_64bits(name.data(), name.size()); }

TableSpec make_table_spec(const std::string& name, const TableOptions& options) {
  validate_dim(options.dim, name);
  TableSpec spec{
      name,
      static_cast<std::uint32_t>(options.dim),
      options.defers_optimizer ? OptimizerSpec{} : make_optimizer_spec(options.optimizer),
      make_initializer_spec(options.initializer, options.dim, options.dim),
      options.seed,
      options.policy};
  validate(spec);
  return spec;
}

void validate_name(const std::string& name, const char* kind) {
  constexpr std::size_t kMaxBytes = 1024;
  require(!name.empty() && name.size() <= kMaxBytes,
          "a {}'s name must have from 1 to {} bytes, not {}", kind, kMaxBytes, name.size());
  require(is_utf8(name), "a {}'s name must be UTF-8", kind);
}

void validate(const TableSpec& spec) {
  // A table of sightings has its own table's name and a suffix, which does not count.
  const std::size_t suffix = spec.name.rfind(kSightingsSuffix);
  const bool is_sightings = suffix != 0 && spec.name.ends_with(kSightingsSuffix);
  validate_name(is_sightings ? spec.name.substr(0, suffix) : spec.name, "table");
  validate_dim(spec.dim, spec.name);
  validate(spec.optimizer, spec.title());
  validate(spec.initializer, spec.title());
  const auto& [precision, eviction, max_rows, expiry_steps, admission] = spec.policy;
  require(precision <= Precision::kBFloat16 && eviction <= Eviction::kLeastFrequent,
          "{}: its precision or eviction is unknown", spec.title());
  require(expiry_steps <= kMaxExpirySteps, "{}: expiry_steps must be at most {}, not {}",
          spec.title(), kMaxExpirySteps, expiry_steps);
  require(admission >= 1 && admission <= Usage::kMaxPulls,
          "{}: admission must be from 1 to {}, not {}", spec.title(), Usage::kMaxPulls, admission);
  require(admission == 1 || !is_sightings, "{}: names that end in '{}' are kept for admission",
          spec.title(), kSightingsSuffix);
}

std::string describe(const TableSpec& spec, bool with_optimizer) {
  return fmt::format("dim {}, {}{}, seed {}{}", spec.dim,
                     with_optimizer ? describe(spec.optimizer) + ", " : "",
                     describe(spec.initializer), spec.seed, describe_policy(spec.policy));
}

RecordFormat record_format(const TableSpec& spec) {
  constexpr std::uint32_t kSectorFloats = 8;
  const std::uint32_t state = with_rule(spec.optimizer.kind, [&]<class Rule>(Rule) {
    return spec.dim * Rule::kSlots + (Rule::kRowwise ? 1 : 0);
  });
  // Slots stay aligned for the widest vector, of up to four floats, that divides the dim.
  const std::uint32_t alignment = state < spec.dim ? 1 : std::gcd(spec.dim, 4U);
  const RowPolicy& policy = spec.policy;
  const std::uint32_t state_offset = policy.precision == Precision::kFloat32
                                         ? spec.dim
                                         : round_up(ceil_div(spec.dim, 2U), alignment);
  const std::uint32_t stored = state_offset + state;
  return {
      .dim = spec.dim,
      .floats = spec.dim + state,
      .stride = stored < kSectorFloats ? std::bit_ceil(stored) : round_up(stored, kSectorFloats),
      .state_offset = state_offset,
      .precision = policy.precision,
      .keeps_usage = policy.eviction != Eviction::kNone || policy.expiry_steps != 0,
      .initial_state = static_cast<float>(spec.optimizer.initial_state),
      .initializer = spec.initializer,
      .seed = XXH3_64bits_withSeed(spec.name.data(), spec.name.size(), spec.seed),
  };
}

bool have_same_layout(const TableSpec& first, const TableSpec& second) {
  return first.dim == second.dim && first.optimizer.kind == second.optimizer.kind &&
         first.policy.precision == second.policy.precision &&
         record_format(first).keeps_usage == record_format(second).keeps_usage;
}

}  // namespace hotrow
