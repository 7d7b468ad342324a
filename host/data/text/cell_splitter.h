#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::data {

// Cuts rows of delimited text into cells, without their quotes or the blanks around them. A space
// as the separator stands for any run of blanks.
class CellSplitter {
 public:
  CellSplitter(char separator, bool has_quotes) : separator_(separator), has_quotes_(has_quotes) {}

  // Returns false if the line ends within quotes, and then the next call goes on with that row.
  // Throws BadLine, and then the next call starts another.
  bool add_line(std::string_view line);

  // Of a whole row. Valid until the next call, and while its line is.
  std::span<const std::string_view> cells() const { return cells_; }

 private:
  void split_plain(std::string_view line);
  bool split_quoted(std::string_view line);
  bool take_quoted(std::string_view& rest);
  std::size_t cell_end(std::string_view text) const;
  std::string_view after_blanks(std::string_view text) const;

  char separator_;
  bool has_quotes_;
  std::vector<std::string_view> cells_;
  // For a row that has quotes: its cells' text, and where each ends.
  std::string text_;
  std::vector<std::size_t> ends_;
  bool is_in_quotes_ = false;
};

}  // namespace hotrow::data
