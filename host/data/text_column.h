// A TextColumn holds the text of many cells in one buffer.

#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::data {

class TextColumn {
 public:
  // Makes room for that many short cells.
  void reserve(std::size_t cells) {
    bounds_.reserve(cells + 1);
    text_.resize(std::max(text_.size(), 8 * cells));
  }
  void push_back(std::string_view cell) {
    const std::size_t begin = bounds_.back();
    if (begin + cell.size() > text_.size()) text_.resize(2 * (begin + cell.size()));
    // Two words, which may overlap, cover most ids with no call.
    char* const to = &text_[begin];
    if (cell.size() >= 8 && cell.size() <= 16) {
      std::memcpy(to, cell.data(), 8);
      std::memcpy(to + cell.size() - 8, cell.data() + cell.size() - 8, 8);
    } else {
      cell.copy(to, cell.size());
    }
    bounds_.push_back(begin + cell.size());
  }

  std::size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](std::size_t cell) const {
    return {text_.data() + bounds_[cell], bounds_[cell + 1] - bounds_[cell]};
  }
  // Returns all cells, with nothing between them.
  std::string_view text() const { return {text_.data(), bounds_.back()}; }

 private:
  // Its end is spare room.
  std::string text_;
  std::vector<std::size_t> bounds_{0};
};

}  // namespace hotrow::data
