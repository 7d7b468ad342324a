#include "host/data/text/cell_splitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "host/data/text/line_reader.h"
#include "host/data/values.h"

namespace hotrow::data {

bool CellSplitter::add_line(std::string_view line) {
  cells_.clear();
  const bool has_quote = has_quotes_ && line.find('"') != std::string_view::npos;
  if (is_in_quotes_ || has_quote || separator_ == ' ') return split_quoted(line);
  split_plain(line);
  return true;
}

void CellSplitter::split_plain(std::string_view line) {
  const char* const end = line.data() + line.size();
  for (const char* begin = line.data();;) {
    const char* const stop = std::find(begin, end, separator_);
    cells_.push_back(trimmed({begin, stop}));
    if (stop == end) return;
    begin = stop + 1;
  }
}

std::size_t CellSplitter::cell_end(std::string_view text) const {
  return std::min(text.size(),
                  separator_ == ' ' ? text.find_first_of(" \t") : text.find(separator_));
}

std::string_view CellSplitter::after_blanks(std::string_view text) const {
  return text.substr(
      std::min(text.size(), text.find_first_not_of(separator_ == '\t' ? " " : " \t")));
}

// Moves the text before the closing quote into `text_`. Returns whether there is such a quote.
bool CellSplitter::take_quoted(std::string_view& rest) {
  while (true) {
    const std::size_t quote = rest.find('"');
    text_ += rest.substr(0, quote);
    if (quote == std::string_view::npos) return false;
    rest.remove_prefix(quote + 1);
    if (!rest.starts_with('"')) return true;
    text_ += '"';
    rest.remove_prefix(1);
  }
}

bool CellSplitter::split_quoted(std::string_view line) {
  if (is_in_quotes_) {
    text_ += '\n';
  } else {
    text_.clear();
    ends_.clear();
  }
  for (std::string_view rest = line;; rest.remove_prefix(1)) {
    if (!is_in_quotes_) {
      rest = after_blanks(rest);
      if (rest.empty() && separator_ == ' ' && !ends_.empty()) break;
      is_in_quotes_ = has_quotes_ && rest.starts_with('"');
      if (is_in_quotes_) rest.remove_prefix(1);
    }
    if (is_in_quotes_ && !take_quoted(rest)) return false;
    const std::string_view bare = rest.substr(0, cell_end(rest));
    if (std::exchange(is_in_quotes_, false) && !trimmed(bare).empty()) {
      throw BadLine(
          fmt::format("column {} has {} after its closing quote; if quotes are just text here, "
                      "give --quotes no",
                      ends_.size() + 1, shown(bare)));
    }
    ends_.push_back((text_ += bare).size());
    rest.remove_prefix(bare.size());
    if (rest.empty()) break;
  }
  std::size_t begin = 0;
  for (const std::size_t end : ends_)
    cells_.push_back(
        trimmed(std::string_view(text_).substr(0, end).substr(std::exchange(begin, end))));
  return true;
}

}  // namespace hotrow::data
