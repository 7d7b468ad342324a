#include "host/data/columns/column_evidence.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_set>

#include "host/data/values.h"

namespace hotrow::data {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

bool is_near_number(std::string_view text) {
  const auto digits = std::ranges::count_if(text, is_digit);
  const auto letters = std::ranges::count_if(text, is_letter);
  // "18-24" and "4G" are names, while "5 kg", "USD 3" and "3 Jan 2024" are not.
  const bool is_range = digits + 1 == std::ssize(text) && text.find('-') < text.size() - 1;
  const bool has_marks = digits + letters != std::ssize(text);
  return digits != 0 && letters <= 3 && has_marks && !is_range &&
         (!is_letter(text.front()) || (letters == 3 && text[3] == ' '));
}

bool is_hexadecimal(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

// Returns whether the point could separate thousands, as in "1.382".
bool is_one_group_of_thousands(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const std::size_t point = text.find('.');
  return point >= 1 && point <= 3 && text.size() == point + 4 && text.front() != '0';
}

}  // namespace

ColumnEvidence::ColumnEvidence(Cells cells, Decimal mark) {
  std::unordered_set<std::string_view> seen;
  std::size_t small_and_whole = 0;
  std::size_t grouped = 0;
  for (std::size_t row = 0; row < cells.size(); ++row) {
    const std::string_view text = cells[row];
    if (means_missing(text)) continue;
    ++values;
    seen.insert(text);
    const std::size_t digits = is_hexadecimal(text) ? text.size() : 0;
    hexadecimal += static_cast<std::size_t>(digits != 0);
    hashes += static_cast<std::size_t>(digits >= 8);
    const std::optional<double> number = decimal_in(text, mark);
    if (!number) {
      near_numbers += is_near_number(text) ? 1 : 0;
      if (!first_text) first_text = row;
      continue;
    }
    ++numbers;
    zeros += static_cast<std::size_t>(*number == 0);
    if (*number != std::trunc(*number) && fractions++ == 0) first_fraction = row;
    small_and_whole += text.find('.') == std::string::npos && std::abs(*number) < 1000 ? 1 : 0;
    if (is_one_group_of_thousands(text) && grouped++ == 0) may_be_thousands = row;
  }
  distinct = seen.size();
  if (mark != Decimal::kUnstated || small_and_whole == 0 || small_and_whole + grouped != numbers)
    may_be_thousands.reset();
}

}  // namespace hotrow::data
