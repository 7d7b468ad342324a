#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/columns/infer_schema.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

using Counts = std::map<std::string, std::size_t>;

// Counts each canonical label in the column, apart from missing ones.
Counts count_labels(const FileHead& head, std::size_t column) {
  Counts counts;
  for (const HeadRow& row : head.rows) {
    try {
      if (column < row.cells.size() && !means_missing(row.cells[column]))
        ++counts[canonical_label(row.cells[column])];
    } catch (const BadLine&) {
      continue;  // The reader names its line.
    }
  }
  return counts;
}

std::string list_some(const Counts& counts) {
  constexpr std::size_t kListed = 6;
  std::vector<std::string> some;
  for (const auto& [value, count] : counts) {
    some.push_back(some.size() < kListed ? shown(value) : "...");
    if (some.size() > kListed) break;
  }
  return some.empty() ? "nothing" : fmt::to_string(fmt::join(some, ", "));
}

std::vector<std::string> canonical_labels(std::vector<std::string> values) {
  for (std::string& value : values) value = canonical_label(trimmed(value));
  return values;
}

// Picks the usual pair of words that covers all labels but a few, which the reader will refuse.
LabelRule usual_rule(Counts counts) {
  constexpr auto kLabelPairs = std::to_array<std::pair<const char*, const char*>>(
      {{"1", "0"}, {"1", "-1"}, {"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"}});
  const std::string listed = list_some(counts);
  std::size_t total = 0;
  for (const auto& [value, count] : counts) total += count;
  const auto covered = [&](const auto& pair) { return counts[pair.first] + counts[pair.second]; };
  const auto best = *std::ranges::max_element(kLabelPairs, {}, covered);
  require(covered(best) != 0 && total - covered(best) <= 1 + total / 20,
          "the label holds {}; say which is a click with --positive VALUE, or with --threshold X "
          "for X or more, or predict the amount with --loss squared",
          listed);
  return {{best.first}, {best.second}};
}

LabelRule rule_for(Counts counts, const ColumnFlags& flags) {
  if (flags.threshold) return {{}, {}, flags.threshold};
  LabelRule rule{canonical_labels(flags.positive), canonical_labels(flags.negative)};
  if (rule.positives.empty()) return usual_rule(counts);
  if (!rule.negatives.empty()) return rule;
  const std::string listed = list_some(counts);
  for (const std::string& positive : rule.positives) counts.erase(positive);
  require(counts.size() == 1,
          "the label holds {}; check --positive, or name the other values with --negative, where "
          "'*' is any",
          listed);
  rule.negatives = {counts.begin()->first};
  return rule;
}

// The scale is measured later, on more rows than the head has.
LabelRule rule_for_amounts(const std::vector<std::string_view>& cells, Decimal mark,
                           const Counts& counts) {
  const LabelRule rule{{}, {}, std::nullopt, AmountScale{}};
  const auto is_amount = [&](std::string_view cell) { return rule.apply(cell, mark).has_value(); };
  require(std::ranges::any_of(cells, is_amount),
          "--loss squared needs a label of numbers, but it holds {}{}", list_some(counts),
          counts.empty() ? "" : decimal_advice(counts.begin()->first));
  return rule;
}

}  // namespace

const std::vector<std::string>& usual_label_names() {
  static const std::vector<std::string> names = {"label",  "labels", "click",    "clicked", "clk",
                                                 "target", "y",      "is_click", "isclick"};
  return names;
}

std::size_t find_label_column(const FileHead& head, std::size_t first, std::size_t end) {
  std::vector<std::size_t> found;
  for (std::size_t column = first; column < end; ++column) {
    if (head.names.empty() ? count_labels(head, column).size() == 2
                           : std::ranges::count(usual_label_names(), head.names[column]) != 0)
      found.push_back(column);
  }
  if (head.names.empty()) {
    require(found.size() == 1 && (found.front() == first || found.front() + 1 == end),
            "it has {} columns and no header; give the label's number with --label", head.width);
  } else {
    require(found.size() == 1, "name the label with --label; the columns are {}",
            printable(fmt::to_string(fmt::join(head.names, ", "))));
  }
  return found.front();
}

LabelRule infer_label_rule(const FileHead& head, std::size_t column, const ColumnFlags& flags,
                           Loss loss, Decimal mark) {
  const Counts counts = count_labels(head, column);
  if (loss == Loss::kSquared) return rule_for_amounts(head.cells_of(column), mark, counts);
  const LabelRule rule = rule_for(counts, flags);
  const auto is_click = [&](const auto& each) {
    return rule.apply(each.first, Decimal::kUnstated) == 1;
  };
  if (counts.size() > 1 && std::ranges::none_of(counts, is_click))
    log_warning("none of the first rows is a click: their labels are " + list_some(counts));
  if (counts.size() > 1 && std::ranges::all_of(counts, is_click))
    log_warning("all of the first rows are clicks: their labels are " + list_some(counts));
  return rule;
}

}  // namespace hotrow::data
