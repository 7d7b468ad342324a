#include "host/shard/variables/stored_part.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "host/base/log.h"
#include "host/rows/hash.h"

namespace hotrow {
namespace {

using protocol::WriteKind;
using Word = std::uint32_t;

// Calls use(T{1}) with the type that AddRows adds that dtype in.
template <class Use>
void with_unit(DType dtype, const Use& use) {
  if (dtype == DType::kFloat32) return use(1.F);
  if (dtype == DType::kInt32) return use(std::uint32_t{1});
  use(std::uint64_t{1});
}

// Groups the equal row numbers of a list, in rising order.
struct RowGroups {
  explicit RowGroups(const std::vector<std::uint32_t>& list) : members(list.size()) {
    std::iota(members.begin(), members.end(), 0);
    std::ranges::stable_sort(members, {}, [&](std::uint32_t member) { return list[member]; });
    for (std::uint32_t i = 0; i < members.size(); ++i) {
      if (i != 0 && list[members[i]] == rows.back()) continue;
      rows.push_back(list[members[i]]);
      starts.push_back(i);
    }
    starts.push_back(static_cast<std::uint32_t>(members.size()));
  }

  std::vector<std::uint32_t> last_members() const {
    std::vector<std::uint32_t> last(rows.size());
    for (std::size_t i = 0; i < last.size(); ++i) last[i] = members[starts[i + 1] - 1];
    return last;
  }

  // Positions in the list, group after group.
  std::vector<std::uint32_t> members;
  std::vector<std::uint32_t> rows, starts;
};

std::vector<std::uint32_t> distinct_rows(std::span<const StoredPart::Contribution> contributions) {
  std::vector<std::uint32_t> rows;
  for (const auto& [head, values] : contributions)
    rows.insert(rows.end(), head->rows.begin(), head->rows.end());
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

}  // namespace

StoredPart::StoredPart(Stager& stager, RowPolicyEnforcer& enforcer, VariableSpec spec,
                       std::uint32_t index, const Buffer& values)
    : stager_(stager),
      device_(stager.device()),
      spec_(std::move(spec)),
      index_(index),
      width_(static_cast<std::uint32_t>(spec_.width())),
      value_bytes_(rows() * spec_.row_bytes()) {
  charge_ = enforcer.charge((1 + slots()) * value_bytes_);
  records_ = device_.working_memory()((1 + slots()) * value_bytes_);
  device_.copy(records_.data(), values.data(), values.size());
  restart(0, 0);
}

void StoredPart::restart(std::uint64_t steps, std::uint64_t skipped_rows) {
  ++version_;
  steps_ = steps;
  skipped_rows_ = skipped_rows;
  device_.zero(records_.data() + value_bytes_, slots() * value_bytes_);
  const bool has_start = slots() != 0 && spec_.optimizer.initial_state != 0;
  const std::vector<float> first_slot(has_start ? value_bytes_ / sizeof(float) : 0,
                                      static_cast<float>(spec_.optimizer.initial_state));
  device_.copy(records_.data() + value_bytes_, first_slot.data(),
               first_slot.size() * sizeof(float));
  device_.synchronize();
}

void StoredPart::read(const protocol::PartRows& head, std::byte* to) const {
  if (head.is_whole) return device_.copy(to, records_.data(), value_bytes_);
  const Buffer numbers = stager_.upload(head.rows);
  copy_rows(static_cast<std::uint32_t>(head.rows.size()),
            {records_.as<Word>(), numbers.as<std::uint32_t>()}, {reinterpret_cast<Word*>(to)});
}

void StoredPart::copy_rows(std::uint32_t count, RowsRef<const Word> from, RowsRef<Word> to) const {
  const auto words = static_cast<std::uint32_t>(spec_.row_bytes() / sizeof(Word));
  device_.apply(CopyRows{count * words, words, from, to});
}

Records StoredPart::copy_out(std::uint64_t first, std::uint64_t count,
                             const BufferPool& pool) const {
  const std::size_t bytes = count * size_of(spec_.dtype);
  const std::byte* const from = records_.data() + (first - first_element()) * size_of(spec_.dtype);
  Records elements{{}, pool.acquire(bytes), pool.acquire(slots() * bytes)};
  device_.copy(elements.weights.data(), from, bytes);
  for (std::size_t slot = 0; slot < slots(); ++slot) {
    device_.copy(elements.state.data() + slot * bytes, from + (1 + slot) * value_bytes_, bytes);
  }
  device_.synchronize();
  return elements;
}

void StoredPart::copy_in(std::uint64_t first, const Records& elements) {
  const std::size_t width = size_of(spec_.dtype);
  const std::size_t slot_bytes = elements.weights.size();
  const std::uint64_t begin = std::max(first, first_element());
  const std::size_t bytes = (std::min(first + slot_bytes / width, end_element()) - begin) * width;
  const std::size_t skipped = (begin - first) * width;
  std::byte* const to = records_.data() + (begin - first_element()) * width;
  device_.copy(to, elements.weights.data() + skipped, bytes);
  for (std::size_t slot = 0; slot < elements.state.size() / slot_bytes; ++slot) {
    device_.copy(to + (1 + slot) * value_bytes_,
                 elements.state.data() + slot * slot_bytes + skipped, bytes);
  }
  device_.synchronize();
}

StoredPart::Change StoredPart::prepare(WriteKind kind, std::span<const Contribution> contributions,
                                       const UpdateTerms& terms) const {
  const bool is_dense =
      std::ranges::any_of(contributions, [](const auto& each) { return each.head->is_whole; });
  const std::vector<std::uint32_t> touched =
      is_dense ? std::vector<std::uint32_t>() : distinct_rows(contributions);
  Change change;
  change.kind = kind;
  change.rows = is_dense ? rows() : static_cast<std::uint32_t>(touched.size());
  change.row_numbers = change.memory.emplace_back(stager_.upload(touched)).as<std::uint32_t>();
  change.scale = is_dense ? terms.dense_scale : terms.sparse_scale;
  change.lr = terms.rate(contributions.front().head->lr, spec_.optimizer);
  change.marks = stager_.acquire(1 + std::size_t{change.rows});
  if (is_dense && contributions.size() == 1) {
    change.values = contributions.front().values;
    return change;
  }
  const Buffer sum = change.memory.emplace_back(stager_.acquire(change.rows * spec_.row_bytes()));
  change.values = sum.data();
  device_.zero(sum.data(), sum.size());
  for (const Contribution& contribution : contributions) {
    add_to_sum(change, contribution, touched, sum.data(),
               contribution.head->is_whole ? 1 : terms.sparse_scale / change.scale);
  }
  return change;
}

// `sum` has the `touched` rows, or all rows if that is empty.
void StoredPart::add_to_sum(Change& change, const Contribution& contribution,
                            std::span<const std::uint32_t> touched, std::byte* sum,
                            float factor) const {
  RowGroups groups(contribution.head->rows);
  for (std::uint32_t& row : groups.rows) {
    if (!touched.empty())
      row = static_cast<std::uint32_t>(std::ranges::lower_bound(touched, row) - touched.begin());
  }
  const bool is_whole = contribution.head->is_whole;
  const auto upload = [&](const std::vector<std::uint32_t>& list) -> const std::uint32_t* {
    return is_whole ? nullptr
                    : change.memory.emplace_back(stager_.upload(list)).as<std::uint32_t>();
  };
  const std::uint32_t count = is_whole ? rows() : static_cast<std::uint32_t>(groups.rows.size());
  if (change.kind == WriteKind::kAssign) {
    return copy_rows(
        count, {reinterpret_cast<const Word*>(contribution.values), upload(groups.last_members())},
        {reinterpret_cast<Word*>(sum), upload(groups.rows)});
  }
  with_unit(spec_.dtype, [&]<class T>(T) {
    device_.apply(AddRows<T>{count * width_,
                             width_,
                             reinterpret_cast<const T*>(contribution.values),
                             {reinterpret_cast<T*>(sum), upload(groups.rows)},
                             static_cast<T>(factor),
                             upload(groups.starts),
                             upload(groups.members)});
  });
}

void StoredPart::commit(const Change& change) {
  if (change.kind == WriteKind::kPush) ++steps_;
  if (change.rows == 0) return;
  ++version_;
  if (spec_.dtype == DType::kFloat32) return update_floats(change);
  if (change.kind == WriteKind::kAssign) {
    copy_rows(change.rows, {reinterpret_cast<const Word*>(change.values)},
              {records_.as<Word>(), change.row_numbers});
  } else {
    with_unit(spec_.dtype, [&]<class T>(T one) {
      device_.apply(AddRows<T>{change.rows * width_,
                               width_,
                               reinterpret_cast<const T*>(change.values),
                               {records_.as<T>(), change.row_numbers},
                               change.kind == WriteKind::kAdd ? one : T{0} - one});
    });
  }
  device_.synchronize();
}

void StoredPart::update_floats(const Change& change) {
  UpdateRows update{change.rows * width_,
                    width_,
                    reinterpret_cast<const float*>(change.values),
                    change.scale,
                    {records_.as<float>(), change.row_numbers},
                    value_bytes_ / sizeof(float),
                    change.kind == WriteKind::kAssign};
  if (change.kind == WriteKind::kPush) {
    update.optimizer = spec_.optimizer.kind;
    update.step = step_constants(spec_.optimizer, steps_, change.lr);
  } else {
    update.step.rate = change.kind == WriteKind::kAdd ? -1 : 1;  // as SGD
  }
  update.marks = change.marks.as<std::uint8_t>();
  device_.zero(update.marks, change.marks.size());
  device_.apply(update);
  update.is_trial = false;
  device_.apply(update);

  const auto download_marks = [&](std::size_t count) {
    std::vector<std::uint8_t> marks(count);
    device_.copy(marks.data(), update.marks, count);
    device_.synchronize();
    return marks;
  };
  if (download_marks(1).front() == 0) return;
  const std::uint64_t before = skipped_rows_;
  skipped_rows_ +=
      static_cast<std::uint64_t>(std::ranges::count(download_marks(change.marks.size()), 1)) - 1;
  if (std::bit_width(skipped_rows_) == std::bit_width(before)) return;
  log_warning(fmt::format("variable '{}' has skipped {} row update(s) that held NaN or Inf",
                          spec_.part_name(index_), skipped_rows_));
}

VariableStats StoredPart::stats() const {
  const std::size_t first_word = spec_.first_row(index_) * spec_.row_bytes() / sizeof(Word);
  std::vector<Word> words(value_bytes_ / sizeof(Word));
  VariableStats stats{steps_, skipped_rows_};
  for (std::size_t slot = 0; slot < records_.size() / value_bytes_; ++slot) {
    device_.copy(words.data(), records_.data() + slot * value_bytes_, value_bytes_);
    device_.synchronize();
    for (std::size_t i = 0; i < words.size(); ++i) {
      stats.digest += mix(mix((first_word + i) * (1 + kMaxSlots) + slot + kGoldenRatio) + words[i]);
    }
  }
  return stats;
}

}  // namespace hotrow
