#include "host/cpu/table/reduce.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "host/base/buffer.h"
#include "host/cpu/runtime/simd.h"
#include "host/cpu/runtime/thread_scratch.h"

namespace hotrow::cpu {
namespace {

// This sums up to kSumFanIn of one group's terms. While it has only one, it points at that term.
struct PartialSum {
  const float* row;
  float factor;
  std::uint32_t term_count;
};

// A partial sum is closed once it has kSumFanIn terms, or is the last of a group that has such.
struct ClosedSum {
  std::uint32_t group;
  float* sum;
};

// A thread's scratch memory stays in its cache from one table to the next.
struct Workspace {
  // The indexes of the keys that are the first of their group, and of the others.
  std::vector<std::uint32_t> firsts, repeats;
  std::vector<PartialSum> open_sums;  // by group
  std::vector<ClosedSum> closed_sums;
  Buffer sums;
  // For 16-bit terms, this holds as floats those that open a sum.
  std::vector<float> widened;
  Buffer next_record = allocate_host(sizeof(float) * (1 + kMaxSlots) * kMaxDim);

  static Workspace& of_this_thread() {
    thread_local ThreadScratch<Workspace> workspace;
    return workspace;
  }

  void make_room(std::size_t keys, std::size_t groups, std::size_t dim) {
    firsts.resize(std::max(firsts.size(), groups + 1));
    repeats.resize(std::max(repeats.size(), keys - groups + 1));
    open_sums.resize(std::max(open_sums.size(), groups));
    closed_sums.clear();
    const std::size_t rows = std::min(keys - groups, groups + keys / kSumFanIn);
    if (rows * dim * sizeof(float) > sums.size()) {
      sums = allocate_host((rows + rows / 4) * dim * sizeof(float));
    }
  }
};

Term term_of(const Groups& groups, std::size_t key) {
  return groups.terms[groups.positions.empty() ? key : groups.positions[key]];
}

// These two read the rows of terms. open() returns a row as floats, for a sum to begin with.
struct FloatTerms {
  static float value(const float* row, std::size_t at) { return row[at]; }
  static const float* open(const float* row, std::size_t /*dim*/) { return row; }
};

template <class Format>
struct NarrowTerms {
  float* unused;

  static float value(const float* row, std::size_t at) {
    return Format::widen(reinterpret_cast<const std::uint16_t*>(row)[at]);
  }
  const float* open(const float* row, std::size_t dim) {
    float* const floats = std::exchange(unused, unused + dim);
#pragma omp simd
    for (std::size_t at = 0; at < dim; ++at) floats[at] = value(row, at);
    return floats;
  }
};

// Opens each group's sum with its first term, and returns the other keys. Nothing branches on
// whether a key repeats, here or below, since that cannot be predicted.
std::span<const std::uint32_t> open_sums(const Groups groups, Workspace& space) {
  const std::span<const std::uint32_t> group_of = groups.keys.group_of();
  std::uint32_t* const firsts = space.firsts.data();
  std::uint32_t* const repeats = space.repeats.data();
  std::uint32_t count = 0;
  for (std::uint32_t i = 0; i < group_of.size(); ++i) {
    firsts[count] = repeats[i - count] = i;
    count = std::max(count, group_of[i] + 1);
  }
  PartialSum* const partials = space.open_sums.data();
  for (std::uint32_t group = 0; group < count; ++group) {
    const Term term = term_of(groups, firsts[group]);
    partials[group] = {term.row, term.factor, 1};
  }
  return {repeats, group_of.size() - count};
}

// Reads the gradients in the order they lie in memory. Returns the first unused row of the sums.
template <class Dim, class Reader>
float* add_repeats(const Groups groups, std::span<const std::uint32_t> repeats, Dim dim,
                   Reader reader, Workspace& space) {
  const std::uint32_t* const group_of = groups.keys.group_of().data();
  PartialSum* const partials = space.open_sums.data();
  auto* unused = space.sums.as<float>();
  for (std::size_t i = 0; i < repeats.size(); ++i) {
    // Prefetching two neighbours covers most of the terms that are not repeats as well.
    if (const std::size_t ahead = repeats[i] + 4 * kPrefetchDistance; ahead < repeats.back()) {
      prefetch(term_of(groups, ahead).row, dim);
      prefetch(term_of(groups, ahead + 1).row, dim);
    }
    const Term term = term_of(groups, repeats[i]);
    const std::uint32_t group = group_of[repeats[i]];
    const PartialSum partial = partials[group];
    if (partial.term_count == kSumFanIn) [[unlikely]] {
      space.closed_sums.push_back({group, const_cast<float*>(partial.row)});
      partials[group] = {reader.open(term.row, dim), term.factor, 1};
      continue;
    }
    const bool is_new = partial.term_count == 1;
    auto* const sum = select(is_new, unused, const_cast<float*>(partial.row));
    const std::size_t width = dim;
    unused += static_cast<std::size_t>(is_new) * width;
#pragma omp simd
    for (std::size_t at = 0; at < width; ++at) {
      sum[at] = partial.factor * partial.row[at] + term.factor * Reader::value(term.row, at);
    }
    partials[group] = {sum, 1, partial.term_count + 1};
  }
  return unused;
}

float* add_narrow_terms(const Groups& groups, std::span<const std::uint32_t> repeats,
                        std::size_t dim, Workspace& space) {
  const std::span<PartialSum> opened(space.open_sums.data(), groups.targets.size());
  space.widened.resize(
      std::max(space.widened.size(), (opened.size() + repeats.size() / kSumFanIn) * dim));
  float* unused = nullptr;
  with_narrow_format(groups.terms.precision(), [&]<class Format>(Format) {
    vectorised([&] {
      NarrowTerms<Format> reader{space.widened.data()};
      for (std::size_t i = 0; i < opened.size(); ++i) {
        if (i + kPrefetchDistance < opened.size())
          prefetch(opened[i + kPrefetchDistance].row, dim / 2);
        opened[i].row = reader.open(opened[i].row, dim);
      }
      unused = add_repeats(groups, repeats, dim, reader, space);
    });
  });
  return unused;
}

// Adds one group's closed sums into the first of them, kSumFanIn at a time and level by level.
void fold(std::span<const ClosedSum> partials, std::size_t dim) {
  for (std::size_t apart = 1; apart < partials.size(); apart *= kSumFanIn) {
    for (std::size_t i = apart; i < partials.size(); i += apart) {
      float* const sum = partials[i - i % (apart * kSumFanIn)].sum;
      if (sum == partials[i].sum) continue;
      for (std::size_t at = 0; at < dim; ++at) sum[at] += partials[i].sum[at];
    }
  }
}

// For each group that has closed sums, leaves the total of all its terms in its open sum.
void fold_closed_sums(float* unused, std::size_t dim, Workspace& space) {
  std::vector<ClosedSum>& closed = space.closed_sums;
  for (std::size_t i = 0, count = closed.size(); i < count; ++i) {
    const std::uint32_t group = closed[i].group;
    PartialSum& last = space.open_sums[group];
    if (last.term_count == 0) continue;
    auto* const sum =
        last.term_count == 1 ? std::exchange(unused, unused + dim) : const_cast<float*>(last.row);
    for (std::size_t at = 0; at < dim; ++at) sum[at] = last.factor * last.row[at];
    last = {closed[i].sum, 1, 0};
    closed.push_back({group, sum});
  }
  std::ranges::stable_sort(closed, {}, &ClosedSum::group);
  for (auto first = closed.begin(); first != closed.end();) {
    const auto end =
        std::ranges::upper_bound(first, closed.end(), first->group, {}, &ClosedSum::group);
    fold(std::span(first, end), dim);
    first = end;
  }
}

// Leaves one term for each group in space.open_sums.
void combine(const Groups& groups, std::uint32_t dim, Repeats repeats, Workspace& space) {
  const std::span<const std::uint32_t> group_of = groups.keys.group_of();
  space.make_room(group_of.size(), groups.targets.size(), repeats == Repeats::kSum ? dim : 0);
  const std::span<const std::uint32_t> later = open_sums(groups, space);
  if (repeats == Repeats::kKeepLast) {
    for (const std::uint32_t key : later) {
      const Term term = term_of(groups, key);
      space.open_sums[group_of[key]] = {term.row, term.factor, 1};
    }
    return;
  }
  float* unused = nullptr;
  if (groups.terms.precision() == Precision::kFloat32) {
    vectorised_for_dim(
        dim, [&](auto width) { unused = add_repeats(groups, later, width, FloatTerms{}, space); });
  } else {
    unused = add_narrow_terms(groups, later, dim, space);
  }
  fold_closed_sums(unused, dim, space);
}

// Calls finish(target, term, dim) for each group. Targets are laid out as Rule's records are.
template <class Rule, class Finish>
void for_each_group(const Groups& groups, std::uint32_t dim, Repeats repeats,
                    const Finish& finish) {
  Workspace& space = Workspace::of_this_thread();
  combine(groups, dim, repeats, space);
  const auto loop = [&](auto width) {
    const std::span<float* const> targets = groups.targets;
    const PartialSum* const terms = space.open_sums.data();
    const auto fetch = [&](std::size_t group) {
      prefetch(targets[group], (1 + Rule::kSlots) * width);
      if constexpr (Rule::kRowwise) prefetch(targets[group] + width, 1);
      prefetch(terms[group].row, width);
    };
    for (std::size_t i = 0; i < std::min(kPrefetchDistance, targets.size()); ++i) fetch(i);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (i + kPrefetchDistance < targets.size()) fetch(i + kPrefetchDistance);
      finish(targets[i], Term{terms[i].row, terms[i].factor}, width);
    }
  };
  if constexpr (Rule::kPopular) {
    vectorised_for_dim(dim, loop);
  } else {
    vectorised([&] { loop(std::size_t{dim}); });
  }
}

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

template <class Dim, class Value>
float sum_of_squares(const Value& value, Dim dim) {
  constexpr std::size_t kBlock = RowwiseAdagradRule::kBlock;
  float total = 0;
  for (std::size_t begin = 0; begin < dim; begin += kBlock) {
    std::array<float, kBlock> squares{};
    const std::size_t width = std::min(kBlock, dim - begin);
#pragma omp simd
    for (std::size_t at = 0; at < width; ++at) {
      squares[at] = value(begin + at) * value(begin + at);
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
    const auto decayed = [&](std::size_t at) { return step.decayed(gradient[at], record[at]); };
    next[dim] = Rule::begin_row(step, record[dim], sum_of_squares(decayed, dim),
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
  copy_floats(record, next, (1 + Rule::kSlots) * width);
  if constexpr (Rule::kRowwise) record[dim] = next[dim];
  return true;
}

template <class Rule>
std::uint64_t apply_rule(const Groups& groups, std::uint32_t dim, Repeats repeats,
                         StepConstants step, float scale) {
  auto* const next = Workspace::of_this_thread().next_record.as<float>();
  std::uint64_t skipped = 0;
  for_each_group<Rule>(groups, dim, repeats, [&](float* record, Term term, auto width) {
    if (record != nullptr && !try_update<Rule>(record, {term, scale}, step, width, next)) ++skipped;
  });
  return skipped;
}

}  // namespace

Terms::Terms(std::span<const Feature> features, std::vector<Term>& storage)
    : first_row_(reinterpret_cast<const std::byte*>(features.front().rows)),
      stride_bytes_(features.front().stride * bytes_per_value(features.front().precision)) {
  for (const Feature& feature : features) {
    if (feature.key_count != 0) precision_ = feature.precision;
  }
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
