#include "host/data/columns/list_evidence.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <string>
#include <unordered_set>
#include <vector>

#include "host/data/list_items.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// A cell that cannot be read gives what it can. The reader names it later.
std::vector<std::string> items_of(std::string_view cell, char separator,
                                  ListItems::Missing missing = ListItems::Missing::kLeftOut) {
  std::vector<std::string> all;
  try {
    for (ListItems items(cell, {separator}, missing); items.next();)
      all.emplace_back(items.current());
  } catch (const BadLine&) {
    return all;
  }
  return all;
}

std::optional<double> weight_in(std::string_view item) {
  const std::size_t colon = item.rfind(':');
  if (colon == 0 || colon == std::string_view::npos) return std::nullopt;
  return decimal_in(trimmed(item.substr(colon + 1)));
}

std::string_view without_weight(std::string_view item) {
  return weight_in(item) ? item.substr(0, item.rfind(':')) : item;
}

// "x17", "item_4" and "0.25" are codes. Words are not, nor the "09" of a date or "+41" of a phone.
bool is_a_code(std::string_view item) {
  if (decimal_in(item)) {
    const bool is_padded = item.size() > 1 && item.size() < 5 && item[0] == '0' && item[1] != '.';
    return !is_padded && item.front() != '+';
  }
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return item.find_first_of("0123456789") != std::string_view::npos &&
         std::ranges::all_of(item, is_plain);
}

// What the cells come to when they are cut at one mark.
class CutCells {
 public:
  CutCells(Cells cells, char mark) : mark_(mark) {
    for (const std::string_view cell : cells) {
      if (!means_missing(cell)) add(cell);
    }
  }

  // A few hexadecimal ids happen to have no digit.
  bool are_codes() const { return joined_ != 0 && 10 * codes_ >= 9 * items_; }

  // The items of a list are more alike than its cells: they are codes, or they are few. And unlike
  // the parts of a name, they come in any number or in any place.
  bool are_lists() const {
    if (joined_ == 0 || are_amounts_) return false;
    if (std::ranges::all_of(in_joined_, [&](const auto& item) { return alone_.contains(item); }))
      return true;
    if (20 * joined_ < values_) return false;
    const bool items_move =
        std::ranges::any_of(last_, [&](const auto& item) { return first_.contains(item); });
    if (are_codes()) return items_move || shortest_ != longest_ || longest_ > kMostPartsOfAName;
    // Prose has spaces and commas, but other marks seldom stand between bare words.
    const bool is_unlike_prose = mark_ != ' ' && !has_spaces_ && 4 * joined_ >= values_;
    return items_move && (is_unlike_prose || 2 * in_joined_.size() <= cells_.size());
  }

 private:
  static constexpr std::size_t kMostPartsOfAName = 5;

  void add(std::string_view cell) {
    ++values_;
    std::vector<std::string> items = items_of(cell, mark_);
    if (items.empty()) return;
    for (std::string& item : items) item.resize(without_weight(item).size());
    shortest_ = std::min(shortest_, items.size());
    longest_ = std::max(longest_, items.size());
    if (items.size() == 1) {
      alone_.insert(items.front());
      return;
    }
    ++joined_;
    are_amounts_ &= decimal_in(cell, Decimal::kPoint) || decimal_in(cell, Decimal::kComma);
    cells_.insert(cell);
    first_.insert(items.front());
    last_.insert(items.back());
    in_joined_.insert(items.begin(), items.end());
    items_ += items.size();
    codes_ += static_cast<std::size_t>(std::ranges::count_if(items, is_a_code));
    has_spaces_ |= cell.find(' ') != std::string_view::npos;
  }

  char mark_;
  std::size_t values_ = 0;
  std::size_t shortest_ = ~std::size_t{0};
  std::size_t longest_ = 0;
  std::unordered_set<std::string> alone_;

  // The rest is about the cells that have several items.
  std::size_t joined_ = 0;
  std::size_t items_ = 0;
  std::size_t codes_ = 0;
  std::unordered_set<std::string_view> cells_;
  std::unordered_set<std::string> in_joined_, first_, last_;
  // This holds if each reads as one number, such as "1,5" or "1 200".
  bool are_amounts_ = true;
  bool has_spaces_ = false;
};

bool occurs(Cells cells, char mark) {
  return std::ranges::any_of(
      cells, [&](std::string_view cell) { return cell.find(mark) != std::string_view::npos; });
}

}  // namespace

ListEvidence as_lists(Cells cells, char separator) {
  ListEvidence seen{separator};
  std::size_t items = 0;
  std::size_t numbers = 0;
  std::size_t pairs = 0;
  bool has_printed_points = false;
  for (std::size_t row = 0; row < cells.size(); ++row) {
    if (means_missing(cells[row])) continue;
    const std::vector<std::string> own = items_of(cells[row], separator);
    const std::size_t length = items_of(cells[row], separator, ListItems::Missing::kKept).size();
    if (length > seen.longest) {
      seen.longest = static_cast<std::uint32_t>(length);
      seen.example = row;
    }
    items += own.size();
    has_printed_points |= is_in_brackets(cells[row]) &&
                          cells[row].find('.') != std::string_view::npos &&
                          cells[row].find("...") == std::string_view::npos;
    for (const std::string& item : own) {
      const std::optional<double> weight = weight_in(item);
      const std::optional<double> number = weight ? weight : decimal_in(item);
      if (!number) continue;
      ++(weight ? pairs : numbers);
      seen.has_fractions |= *number != std::trunc(*number);
    }
  }
  using enum ListEvidence::Items;
  if (2 * pairs > items) seen.items = seen.has_fractions ? kWeightedIds : kPairs;
  if (numbers == items && (seen.has_fractions || has_printed_points)) seen.items = kNumbers;
  return seen;
}

std::optional<ListEvidence> find_lists_of_codes(Cells cells) {
  for (const char mark : kListMarks) {
    if (CutCells(cells, mark).are_codes()) return as_lists(cells, mark);
  }
  return std::nullopt;
}

std::optional<ListEvidence> find_lists(Cells cells, std::optional<char> certain) {
  const char usual = certain.value_or('|');
  const auto values = std::ssize(cells) - std::ranges::count_if(cells, means_missing);
  if ((certain && occurs(cells, usual)) ||
      2 * std::ranges::count_if(cells, is_in_brackets) > values)
    return as_lists(cells, usual);
  for (const char mark : kListMarks) {
    if (occurs(cells, mark) && (mark == '\x02' || CutCells(cells, mark).are_lists()))
      return as_lists(cells, mark);
  }
  if (!occurs(cells, ':')) return std::nullopt;
  // These would be lists of one item. Times of day such as 10:30:01.5 are not.
  const auto has_two_colons = [](std::string_view cell) {
    return std::ranges::count(cell, ':') > 1;
  };
  const ListEvidence single = as_lists(cells, usual);
  const bool is_weighted = single.items == ListEvidence::Items::kWeightedIds &&
                           std::ranges::none_of(cells, has_two_colons);
  return is_weighted ? std::optional(single) : std::nullopt;
}

}  // namespace hotrow::data
