// ListItems goes through the items of a list that is written in one cell of text.

#pragma once

#include <string>
#include <string_view>

#include "host/data/schema.h"

namespace hotrow::data {

inline bool is_in_brackets(std::string_view text) {
  return text.starts_with('[') && text.ends_with(']');
}

// A list is joined by its separator, or printed in brackets: [1 2 3], ['a', 'b'] or [a, b]. Lists
// within a printed list are flattened.
class ListItems {
 public:
  // An empty item is missing, and so is an unquoted None, null or nan in a printed list.
  enum class Missing : std::uint8_t { kLeftOut, kKept };

  ListItems(std::string_view text, ListSyntax syntax, Missing missing = Missing::kLeftOut);
  ListItems(const ListItems&) = delete;
  ListItems& operator=(const ListItems&) = delete;

  // Moves to the next item, and returns false after the last. Throws BadLine.
  bool next();
  std::string_view current() const { return current_; }

 private:
  void take_joined();
  bool take_printed();
  void take_quoted();

  std::string_view rest_;
  char separator_;
  Missing missing_;
  // In a printed list these characters end an item. There are none in a joined one.
  std::string_view ends_;
  std::string_view current_;
  std::string unquoted_;
};

}  // namespace hotrow::data
