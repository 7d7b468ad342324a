#include "host/cpu/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "host/core/buffer.h"
#include "host/cpu/simd.h"

namespace hotrow::cpu {
namespace {

// A thread's scratch memory, which stays in its cache from one table to the next.
struct Workspace {
  // Where in `sums` a group's next member goes: kSumFanIn times the row, plus the members in it.
  std::vector<std::size_t> cursors;
  std::vector<std::uint32_t> repeated_groups;
  std::vector<std::uint32_t> repeats;  // their members
  std::vector<Term> combined;
  Buffer sums;
  Buffer negative_zeros = filled(kMaxDim, -0.F);
  Buffer next_record = filled(kMaxRecordFloats, 0);

  static Workspace& of_this_thread() {
    thread_local Workspace workspace;
    return workspace;
  }

 private:
  static constexpr std::size_t kMaxRecordFloats = std::size_t{1 + AdamRule::kSlots} * kMaxDim;

  static Buffer filled(std::size_t count, float value) {
    Buffer buffer = allocate_host(count * sizeof(float));
    std::fill_n(buffer.as<float>(), count, value);
    return buffer;
  }
};

Term term_of(const Groups& groups, std::size_t key) {
  return groups.terms[groups.positions.empty() ? key : groups.positions[key]];
}

// Sets `list` to the numbers below `count` for which `holds`. Nothing branches on that, here or
// below: which keys repeat cannot be predicted.
template <class Holds>
void list_where(std::vector<std::uint32_t>& list, std::size_t count, const Holds& holds) {
  list.resize(std::max(list.size(), count));
  std::uint32_t* next = list.data();
  for (std::uint32_t number = 0; number < count; ++number) {
    *next = number;
    next += holds(number) ? 1 : 0;
  }
  list.resize(static_cast<std::size_t>(next - list.data()));
}

// Gives each repeated key a row of sums for every piece of kSumFanIn members.
void plan_sums(const KeyGroups& keys, std::size_t dim, Workspace& space) {
  const KeyGroups::Group* const groups = keys.groups().data();
  const std::span<const std::uint32_t> group_of = keys.group_of();
  list_where(space.repeated_groups, keys.groups().size(),
             [=](std::uint32_t group) { return groups[group].size != 1; });
  list_where(space.repeats, group_of.size(),
             [=](std::uint32_t key) { return groups[group_of[key]].size != 1; });
  space.cursors.resize(std::max(space.cursors.size(), keys.groups().size()));
  std::size_t rows = 0;
  for (const std::uint32_t group : space.repeated_groups) {
    space.cursors[group] = rows * kSumFanIn;
    rows += ceil_div(groups[group].size, kSumFanIn);
  }
  if (rows * dim * sizeof(float) > space.sums.size()) {
    space.sums = allocate_host((rows + rows / 4) * dim * sizeof(float));
  }
}

// Reads the gradients in the order they lie in memory. A piece starts from -0, which is the one
// value that adding changes no bit of anything.
template <class Dim>
void sum_pieces(const Groups groups, Dim dim, Workspace& space) {
  const std::span<const std::uint32_t> repeats = space.repeats;
  const float* const negative_zeros = space.negative_zeros.as<float>();
  const std::uint32_t* const group_of = groups.keys.group_of().data();
  for (std::size_t i = 0; i < repeats.size(); ++i) {
    if (i + kPrefetchDistance < repeats.size()) {
      prefetch(term_of(groups, repeats[i + kPrefetchDistance]).row, dim);
    }
    const Term term = term_of(groups, repeats[i]);
    const std::size_t cursor = space.cursors[group_of[repeats[i]]]++;
    float* const sum = space.sums.as<float>() + cursor / kSumFanIn * dim;
    const std::array<const float*, 2> starts = {sum, negative_zeros};
    const float* const start = starts[cursor % kSumFanIn == 0 ? 1 : 0];
    const float* const row = term.row;
    const std::size_t width = dim;
#pragma omp simd
    for (std::size_t at = 0; at < width; ++at) sum[at] = start[at] + term.factor * row[at];
  }
}

// Adds up `count` rows of sums by the rest of the tree, into the first.
template <class Dim>
void fold_pieces(float* rows, std::size_t count, Dim dim) {
  for (std::size_t apart = 1; apart < count; apart *= kSumFanIn) {
    for (std::size_t row = apart; row < count; row += apart) {
      const std::size_t first = row - row % (apart * kSumFanIn);
      if (first == row) continue;
      for (std::size_t at = 0; at < dim; ++at) rows[first * dim + at] += rows[row * dim + at];
    }
  }
}

// Sets space.combined to one term for each group.
template <class Dim>
void combine(const Groups& groups, Dim dim, Repeats repeats, Workspace& space) {
  const std::span<const KeyGroups::Group> all = groups.keys.groups();
  space.combined.resize(std::max(space.combined.size(), all.size()));
  std::ranges::transform(all, space.combined.begin(),
                         [=](KeyGroups::Group group) { return term_of(groups, group.last); });
  if (repeats == Repeats::kKeepLast || all.size() == groups.keys.group_of().size()) return;
  plan_sums(groups.keys, dim, space);
  sum_pieces(groups, dim, space);
  for (const std::uint32_t group : space.repeated_groups) {
    const std::uint32_t size = all[group].size;
    float* const sums = space.sums.as<float>() + (space.cursors[group] - size) / kSumFanIn * dim;
    if (size > kSumFanIn) fold_pieces(sums, ceil_div(size, kSumFanIn), dim);
    space.combined[group] = {sums, 1};
  }
}

// Calls finish(target, term, dim) for each group. Targets are laid out as Rule's records are.
template <class Rule, class Finish>
void for_each_group(const Groups& groups, std::uint32_t dim, Repeats repeats,
                    const Finish& finish) {
  Workspace& space = Workspace::of_this_thread();
  vectorised_for_dim(dim, [&](auto width) { combine(groups, width, repeats, space); });
  vectorised_for_dim(dim, [&](auto width) {
    const std::span<float* const> targets = groups.targets;
    const Term* const terms = space.combined.data();
    const auto fetch = [&](std::size_t group) {
      prefetch(targets[group], (1 + Rule::kSlots) * width);
      if constexpr (Rule::kRowwise) prefetch(targets[group] + width, 1);
      prefetch(terms[group].row, width);
    };
    for (std::size_t i = 0; i < std::min(kPrefetchDistance, targets.size()); ++i) fetch(i);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (i + kPrefetchDistance < targets.size()) fetch(i + kPrefetchDistance);
      finish(targets[i], terms[i], width);
    }
  });
}

// A term, times the step's scale.
struct Gradient {
  Term term;
  float scale;

  float operator[](std::size_t at) const { return term.factor * term.row[at] * scale; }
};

template <std::size_t Size>
float fold_in_halves(const std::array<float, Size>& values) {
  if constexpr (Size == 1) {
    return values[0];
  } else {
    std::array<float, Size / 2> folded{};
#pragma omp simd
    for (std::size_t at = 0; at < Size / 2; ++at) folded[at] = values[at] + values[at + Size / 2];
    return fold_in_halves(folded);
  }
}

template <class Dim>
float sum_of_squares(const Gradient& gradient, Dim dim) {
  constexpr std::size_t kBlock = RowwiseAdagradRule::kBlock;
  float total = 0;
  for (std::size_t begin = 0; begin < dim; begin += kBlock) {
    std::array<float, kBlock> squares{};
    const std::size_t width = std::min(kBlock, dim - begin);
#pragma omp simd
    for (std::size_t at = 0; at < width; ++at) {
      squares[at] = gradient[begin + at] * gradient[begin + at];
    }
    total += fold_in_halves(squares);
  }
  return total;
}

// Builds the new record in `next`, and keeps it only if all of it is finite.
template <class Rule, class Dim>
bool try_update(float* record, const Gradient gradient, StepConstants step, Dim dim,
                float* __restrict next) {
  const std::size_t width = dim;
  std::uint32_t bad = 0;
  if constexpr (Rule::kRowwise) {
    next[dim] = Rule::begin_row(step, record[dim], sum_of_squares(gradient, dim),
                                static_cast<std::uint32_t>(dim));
    bad = non_finite(next[dim]);
  }
// Unrolled, a short row's loop would never reach the vectoriser.
#pragma GCC unroll 1
  for (std::size_t at = 0; at < width; ++at) {
    typename Rule::Element element{};
    for (std::size_t part = 0; part < element.size(); ++part) {
      element[part] = record[part * dim + at];
    }
    element = Rule::apply(step, gradient[at], element);
    for (std::size_t part = 0; part < element.size(); ++part) {
      next[part * dim + at] = element[part];
      bad |= non_finite(element[part]);
    }
  }
  if (bad != 0) return false;
  std::memcpy(record, next, (1 + Rule::kSlots) * dim * sizeof(float));
  if constexpr (Rule::kRowwise) record[dim] = next[dim];
  return true;
}

template <class Rule>
std::uint64_t apply_rule(const Groups& groups, std::uint32_t dim, Repeats repeats,
                         StepConstants step, float scale) {
  auto* const next = Workspace::of_this_thread().next_record.as<float>();
  std::uint64_t skipped = 0;
  for_each_group<Rule>(groups, dim, repeats, [&](float* record, Term term, auto width) {
    if (!try_update<Rule>(record, {term, scale}, step, width, next)) ++skipped;
  });
  return skipped;
}

}  // namespace

Terms::Terms(std::span<const Feature> features, std::vector<Term>& storage)
    : first_row_(features.front().rows), stride_(features.front().stride) {
  if (features.size() == 1 && features.front().offsets == nullptr) return;
  storage.clear();
  for (const Feature& feature : features) {
    for (std::uint32_t row = 0; row < feature.row_count; ++row) {
      if (feature.offsets == nullptr) {
        storage.push_back({feature.row(row), 1});
        continue;
      }
      const float divisor = feature.divisor(row);
      for (std::uint32_t key = feature.bag_begin(row); key < feature.bag_begin(row + 1); ++key) {
        storage.push_back({feature.row(row), divide_or_zero(feature.weight(key), divisor)});
      }
    }
  }
  listed_ = storage.data();
}

void store_groups(const Groups& groups, std::uint32_t dim, Repeats repeats) {
  for_each_group<AssignRule>(groups, dim, repeats,
                             [](float* __restrict target, Term term, auto width) {
                               const std::size_t count = width;
#pragma omp simd
                               for (std::size_t at = 0; at < count; ++at)
                                 target[at] = term.factor * term.row[at];
                             });
}

std::uint64_t update_records(const Groups& groups, std::uint32_t dim, OptimizerKind optimizer,
                             StepConstants step, float scale) {
  return with_rule(optimizer, [&]<class Rule>(Rule) {
    return apply_rule<Rule>(groups, dim, Repeats::kSum, step, scale);
  });
}

std::uint64_t assign_records(const Groups& groups, std::uint32_t dim) {
  return apply_rule<AssignRule>(groups, dim, Repeats::kKeepLast, {}, 1);
}

}  // namespace hotrow::cpu
