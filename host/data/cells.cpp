#include "host/data/cells.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "host/base/text.h"

namespace hotrow::data {
float parse_label(const LabelRule& rule, std::string_view text, Labels labels, Decimal mark) {
  if (const std::optional<float> label = rule.apply(text, mark)) return *label;
  if (labels == Labels::kOptional && means_missing(text)) return kNoLabel;
  if (rule.threshold || rule.amount)
    throw BadLine("should be a label that is a number, not " + shown(text));
  throw BadLine(
      printable(fmt::format("should be a label of {} or {}, not ", fmt::join(rule.negatives, ", "),
                            fmt::join(rule.positives, ", "))) +
      shown(text) + (means_missing(text) ? "" : "; --positive and --negative name others"));
}

float parse_weight(std::string_view text, Labels labels, Decimal mark) {
  const auto weight = static_cast<float>(decimal_in(text, mark).value_or(NAN));
  if (std::isfinite(weight) && weight >= 0) return weight;
  if (labels == Labels::kOptional && means_missing(text)) return 1;
  throw BadLine("should be a weight, which is a number from 0 up, not " + shown(text) +
                decimal_advice(text));
}

// Numbers in click logs repeat a great deal, and remembering a logarithm is several times as fast
// as taking it.
void take_logarithms(std::span<float> numbers) {
  struct Known {
    std::uint32_t bits;
    float logarithm;
  };
  constexpr int kPlaceBits = 13;
  // An entry of zeros is right as it is.
  thread_local std::vector<Known> memory(1 << kPlaceBits);
  Known* const known = memory.data();
  for (float& number : numbers) {
    const auto bits = std::bit_cast<std::uint32_t>(number);
    Known& entry = known[(bits ^ bits >> 15) * 0x9e3779b1U >> (32 - kPlaceBits)];
    if (entry.bits != bits) entry = {bits, std::copysign(std::log1p(std::abs(number)), number)};
    number = entry.logarithm;
  }
}

float parse_any_number(std::string_view text, Role role, Decimal mark) {
  const auto number = static_cast<float>(decimal_in(text, mark).value_or(NAN));
  if (std::isfinite(number)) return number_for(role, number);
  if (std::isinf(number))
    throw BadLine("should be a finite number that a float can hold, not " + shown(text));
  if (means_missing(text)) return 0;
  if (const std::optional<double> seconds = seconds_in(text))
    return number_for(role, static_cast<float>(*seconds));
  const std::string advice = decimal_advice(text);
  throw BadLine(fmt::format("should be a finite number or empty, not {}{}", shown(text),
                            advice.empty() ? "; --categorical takes a column as ids" : advice));
}

void throw_longer_than_vector(std::size_t width) {
  throw BadLine(fmt::format(
      "has more numbers than the {} that the model takes; train with a larger --vector-width",
      width));
}

void parse_vector(std::string_view text, ListSyntax syntax, Decimal mark,
                  std::span<float> numbers) {
  std::ranges::fill(numbers, 0.F);
  std::size_t count = 0;
  for (ListItems items(text, syntax, ListItems::Missing::kKept); items.next(); ++count) {
    if (count == numbers.size()) throw_longer_than_vector(numbers.size());
    numbers[count] = parse_cell_number(items.current(), Role::kNumber, mark);
  }
}

Key parse_id(std::string_view text, const Column& column) {
  const bool is_true = column.booleans && equal_but_for_case(text, "true");
  if (column.booleans && (is_true || equal_but_for_case(text, "false")))
    text = spelled(is_true, *column.booleans);
  return key_of(text);
}

WeightedId parse_weighted_id(std::string_view item) {
  const std::size_t colon = item.rfind(':');
  if (colon == std::string_view::npos) return {key_of(item)};
  const auto weight = static_cast<float>(decimal_in(trimmed(item.substr(colon + 1))).value_or(NAN));
  if (colon == 0 || !std::isfinite(weight))
    throw BadLine("should have id:weight, not " + shown(item));
  return {key_of(trimmed(item.substr(0, colon))), weight};
}

}  // namespace hotrow::data
