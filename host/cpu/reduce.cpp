#include "host/cpu/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "host/cpu/simd.h"

namespace hotrow::cpu {
namespace {

// kSumFanIn to this power is above kMaxBatchKeys.
constexpr std::size_t kMaxLevels = 6;

// Sums the members of one group after another, in the order that kSumFanIn describes.
template <class Dim>
class TreeSum {
 public:
  TreeSum(const Groups& groups, Dim dim, float* partials)
      : members_(groups.keys.members()), terms_(groups.terms), dim_(dim), partials_(partials) {}

  void operator()(std::size_t begin, std::size_t end, float* __restrict sum) const {
    if (end - begin <= kSumFanIn) return sum_piece(begin, end, sum);
    // partial(level) is the running sum of counts[level] finished sums of the level below.
    std::array<std::uint32_t, kMaxLevels> counts{};
    const auto add_to = [&](std::size_t level, const float* __restrict addend) {
      float* __restrict total = partial(level);
      const bool first = counts[level]++ == 0;
      for (std::size_t at = 0; at < dim_; ++at)
        total[at] = first ? addend[at] : total[at] + addend[at];
    };
    for (std::size_t piece = begin; piece < end; piece += kSumFanIn) {
      sum_piece(piece, std::min(end, piece + kSumFanIn), sum);
      add_to(0, sum);
      for (std::size_t level = 0; counts[level] == kSumFanIn; ++level) {
        add_to(level + 1, partial(level));
        counts[level] = 0;
      }
    }
    for (std::size_t level = 0; level + 1 < kMaxLevels; ++level) {
      if (counts[level] != 0) add_to(level + 1, partial(level));
    }
    std::memcpy(sum, partial(kMaxLevels - 1), dim_ * sizeof(float));
  }

 private:
  float* partial(std::size_t level) const { return partials_ + level * dim_; }

  Term term(std::size_t member) const {
    if (member + kPrefetchDistance < members_.size()) {
      prefetch(terms_[members_[member + kPrefetchDistance]].row, dim_);
    }
    return terms_[members_[member]];
  }

  void sum_piece(std::size_t begin, std::size_t end, float* __restrict sum) const {
    const Term first = term(begin);
    for (std::size_t at = 0; at < dim_; ++at) sum[at] = first.factor * first.row[at];
    for (std::size_t member = begin + 1; member < end; ++member) {
      const Term next = term(member);
      for (std::size_t at = 0; at < dim_; ++at) sum[at] += next.factor * next.row[at];
    }
  }

  std::span<const std::uint32_t> members_;
  std::span<const Term> terms_;
  Dim dim_;
  float* partials_;
};

// Calls finish(target, combined row, dim) for each group. Each target is `slots + 1` rows long.
template <class Finish>
void for_each_group(const Groups& groups, std::uint32_t dim, Repeats repeats, std::size_t slots,
                    const Finish& finish) {
  std::vector<float> scratch((1 + kMaxLevels) * dim);
  vectorised_for_dim(dim, [&](auto width) {
    float* const row = scratch.data();
    const TreeSum sum(groups, width, row + width);
    const std::span<float* const> targets = groups.targets;
    for (std::size_t group = 0; group < targets.size(); ++group) {
      if (group + kPrefetchDistance < targets.size()) {
        prefetch(targets[group + kPrefetchDistance], (1 + slots) * width);
      }
      const std::size_t end = groups.keys.start(group + 1);
      sum(repeats == Repeats::kSum ? groups.keys.start(group) : end - 1, end, row);
      finish(targets[group], row, width);
    }
  });
}

template <class Dim>
float sum_of_squares(const float* row, float scale, Dim dim) {
  constexpr std::size_t kBlock = RowwiseAdagradRule::kBlock;
  float total = 0;
  for (std::size_t begin = 0; begin < dim; begin += kBlock) {
    std::array<float, kBlock> squares{};
    for (std::size_t at = 0; at < std::min(kBlock, dim - begin); ++at) {
      squares[at] = (row[begin + at] * scale) * (row[begin + at] * scale);
    }
    for (std::size_t half = kBlock / 2; half != 0; half /= 2) {
      for (std::size_t at = 0; at < half; ++at) squares[at] += squares[at + half];
    }
    total += squares[0];
  }
  return total;
}

// Builds the new record in `next`, and keeps it only if all of it is finite.
template <class Rule, class Dim>
bool try_update(float* __restrict record, const float* __restrict gradient, float scale,
                StepConstants step, Dim dim, float* __restrict next) {
  std::uint32_t bad = 0;
  if constexpr (Rule::kRowwise) {
    next[dim] = Rule::begin_row(step, record[dim], sum_of_squares(gradient, scale, dim),
                                static_cast<std::uint32_t>(dim));
    bad = non_finite(next[dim]);
  }
  for (std::size_t at = 0; at < dim; ++at) {
    typename Rule::Element element{};
    for (std::size_t part = 0; part < element.size(); ++part)
      element[part] = record[part * dim + at];
    element = Rule::apply(step, gradient[at] * scale, element);
    for (std::size_t part = 0; part < element.size(); ++part) {
      next[part * dim + at] = element[part];
      bad |= non_finite(element[part]);
    }
  }
  if (bad != 0) return false;
  std::memcpy(record, next, ((1 + Rule::kSlots) * dim + (Rule::kRowwise ? 1 : 0)) * sizeof(float));
  return true;
}

template <class Rule>
std::uint64_t apply_rule(const Groups& groups, std::uint32_t dim, Repeats repeats,
                         StepConstants step, float scale) {
  std::vector<float> next((1 + Rule::kSlots) * dim + 1);
  std::uint64_t skipped = 0;
  for_each_group(groups, dim, repeats, Rule::kSlots,
                 [&](float* record, const float* gradient, auto width) {
                   if (!try_update<Rule>(record, gradient, scale, step, width, next.data())) {
                     ++skipped;
                   }
                 });
  return skipped;
}

}  // namespace

void list_terms(const Feature& feature, std::span<Term> terms) {
  Term* const own = terms.data() + feature.begin;
  if (feature.offsets == nullptr) {
    for (std::uint32_t key = 0; key < feature.key_count; ++key) own[key] = {feature.row(key), 1};
    return;
  }
  for (std::uint32_t bag = 0; bag < feature.row_count; ++bag) {
    const float divisor = feature.divisor(bag);
    for (std::uint32_t key = feature.bag_begin(bag); key < feature.bag_begin(bag + 1); ++key) {
      own[key] = {feature.row(bag), divide_or_zero(feature.weight(key), divisor)};
    }
  }
}

void store_groups(const Groups& groups, std::uint32_t dim, Repeats repeats) {
  for_each_group(groups, dim, repeats, 0, [](float* target, const float* row, auto width) {
    std::memcpy(target, row, width * sizeof(float));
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
