// These functions turn one cell into what the model gets. They throw BadLine, with a message that
// is to follow the name of the cell's column.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "host/data/list_items.h"
#include "host/data/schema.h"
#include "host/data/values.h"

namespace hotrow::data {

// Where labels are optional, a file may leave them empty, or leave them out.
enum class Labels : std::uint8_t { kRequired, kOptional };

float parse_label(const LabelRule& rule, std::string_view text, Labels labels,
                  Decimal mark = Decimal::kUnstated);
// An optional weight that is missing is 1.
float parse_weight(std::string_view text, Labels labels, Decimal mark = Decimal::kUnstated);

// Returns what a column of that role makes of a finite number.
inline float number_for(Role role, float number) {
  return role == Role::kCount ? std::max(0.F, number) : number;
}

// Does the same for any cell of text. A missing value gives 0.
float parse_any_number(std::string_view text, Role role, Decimal mark);

// This is quicker for the usual cell, which is empty or a small count.
inline float parse_cell_number(std::string_view text, Role role, Decimal mark) {
  std::uint32_t count = 0;
  bool is_count = text.size() <= 9;
  for (const char c : text) {
    const auto digit = static_cast<unsigned>(c - '0');
    is_count &= digit <= 9;
    count = 10 * count + digit;
  }
  return is_count ? static_cast<float>(count) : parse_any_number(text, role, mark);
}

// Replaces each number x with the model's input, which is log(1 + |x|) with the sign of x.
void take_logarithms(std::span<float> numbers);

// Fills `numbers` from a list of numbers, and with zeros after the list's end.
void parse_vector(std::string_view text, ListSyntax syntax, Decimal mark, std::span<float> numbers);
[[noreturn]] void throw_longer_than_vector(std::size_t width);

// Returns the key for a cell of a column of kId.
Key parse_id(std::string_view text, const Column& column);

struct WeightedId {
  Key key = 0;
  float weight = 1;
};

// Reads "id:weight". An item with no weight has one of 1.
WeightedId parse_weighted_id(std::string_view item);

// Reads one item of a column of bags.
inline WeightedId parse_item(std::string_view item, const Column& column) {
  return column.role == Role::kIds ? WeightedId{key_of(item)} : parse_weighted_id(item);
}

// Calls add(key, weight) for each id in a cell of a column of bags.
template <class Add>
void parse_bag(std::string_view text, const Column& column, const Add& add) {
  for (ListItems items(text, column.list); items.next();) {
    const auto [key, weight] = parse_item(items.current(), column);
    add(key, weight);
  }
}

}  // namespace hotrow::data
