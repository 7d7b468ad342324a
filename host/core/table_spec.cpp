#include "host/core/table_spec.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <bit>

#include "host/core/require.h"
#include "host/core/text.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

constexpr std::uint32_t kSectorFloats = 8;

void validate_dim(std::int64_t dim, const std::string& table_name) {
  require(dim >= 1 && dim <= kMaxDim, "table '{}': dim must be from 1 to {}, not {}", table_name,
          kMaxDim, dim);
}

}  // namespace

std::uint64_t TableSpec::id() const { return XXH3_64bits(name.data(), name.size()); }

TableSpec make_table_spec(const std::string& name, const TableOptions& options) {
  validate_dim(options.dim, name);
  TableSpec spec{
      name, static_cast<std::uint32_t>(options.dim),
      options.defers_optimizer ? OptimizerSpec{} : make_optimizer_spec(options.optimizer),
      make_initializer_spec(options.initializer, options.dim, options.dim), options.seed};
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
  validate_name(spec.name, "table");
  validate_dim(spec.dim, spec.name);
  validate(spec.optimizer, spec.title());
  validate(spec.initializer, spec.title());
}

std::string describe(const TableSpec& spec, bool with_optimizer) {
  return fmt::format("dim {}, {}{}, seed {}", spec.dim,
                     with_optimizer ? describe(spec.optimizer) + ", " : "",
                     describe(spec.initializer), spec.seed);
}

RecordFormat record_format(const TableSpec& spec) {
  const std::uint32_t floats = with_rule(spec.optimizer.kind, [&]<class Rule>(Rule) {
    return spec.dim * (1 + Rule::kSlots) + (Rule::kRowwise ? 1 : 0);
  });
  return {
      .dim = spec.dim,
      .floats = floats,
      .stride = floats < kSectorFloats ? std::bit_ceil(floats) : round_up(floats, kSectorFloats),
      .initial_state = static_cast<float>(spec.optimizer.initial_state),
      .initializer = spec.initializer,
      .seed = XXH3_64bits_withSeed(spec.name.data(), spec.name.size(), spec.seed),
  };
}

}  // namespace hotrow
