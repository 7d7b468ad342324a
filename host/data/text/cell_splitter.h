// A CellSplitter cuts rows of delimited text into cells, dropping quotes and surrounding blanks.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::data {

// A space as the separator stands for any run of blanks.
class CellSplitter {
 public:
  CellSplitter(std::string separator, bool has_quotes)
      : separator_(std::move(separator)), has_quotes_(has_quotes) {}

  // Returns false if the line ends within quotes, and then the next call goes on with that row.
  // Throws BadLine, and then the next call starts another.
  bool add_line(std::string_view line);

  // Returns whether the line is a row of that many cells by itself, and has no quote to spare.
  bool is_whole_row(std::string_view line, std::size_t width) const;

  // The cells of the last whole row are valid until the next add_line(), and while that line is.
  std::span<const std::string_view> cells() const { return {cells_.data(), count_}; }

 private:
  void split_plain(std::string_view line);
  bool split_quoted(std::string_view line);
  bool take_quoted(std::string_view& rest);
  std::size_t cell_end(std::string_view text) const;
  std::string_view after_blanks(std::string_view text) const;

  std::string separator_;
  bool has_quotes_;
  // Only the first `count_` are in use.
  std::vector<std::string_view> cells_;
  std::size_t count_ = 0;
  // A row with quotes is copied into `text_`, and `ends_` says where each cell ends.
  std::string text_;
  std::vector<std::size_t> ends_;
  bool is_in_quotes_ = false;
};

}  // namespace hotrow::data
