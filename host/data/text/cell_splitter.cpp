#include "host/data/text/cell_splitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "host/data/values.h"

namespace hotrow::data {

namespace {

constexpr std::size_t kMaskBytes = 64;

// Returns a bit for each of up to 64 bytes, which is set where the byte is `wanted`. It compares
// eight bytes at a time, with no branch that depends on the text.
std::uint64_t mask_of(std::string_view text, char wanted) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  constexpr std::uint64_t kLowBits = 0x7f * kEachByte;
  // Multiplying by this moves the lowest bit of each byte into the top byte.
  constexpr std::uint64_t kCollect = 0x0102040810204080;
  std::array<std::uint64_t, kMaskBytes / 8> words{};
  if (text.size() >= kMaskBytes) {
    std::memcpy(words.data(), text.data(), kMaskBytes);
  } else {
    text.copy(reinterpret_cast<char*>(words.data()), text.size());
  }
  std::uint64_t mask = 0;
  for (std::size_t word = 0; word < words.size(); ++word) {
    const std::uint64_t differences =
        words[word] ^ (static_cast<unsigned char>(wanted) * kEachByte);
    const std::uint64_t equal = ~(((differences & kLowBits) + kLowBits) | differences | kLowBits);
    mask |= ((equal >> 7) * kCollect >> 56) << (8 * word);
  }
  return mask;
}

}  // namespace

bool CellSplitter::add_line(std::string_view line) {
  count_ = 0;
  const bool has_quote = has_quotes_ && line.find('"') != std::string_view::npos;
  if (is_in_quotes_ || has_quote || separator_ == " " || separator_.size() != 1)
    return split_quoted(line);
  split_plain(line);
  return true;
}

bool CellSplitter::is_whole_row(std::string_view line, std::size_t width) const {
  if (has_quotes_ && std::ranges::count(line, '"') % 2 != 0) return false;
  try {
    CellSplitter alone(separator_, has_quotes_);
    return alone.add_line(line) && alone.cells().size() == width;
  } catch (const BadLine&) {
    return false;
  }
}

void CellSplitter::split_plain(std::string_view line) {
  const char separator = separator_.front();
  std::size_t begin = 0;
  std::size_t count = 0;
  std::size_t block = 0;
  do {
    if (cells_.size() <= count + kMaskBytes) cells_.resize(count + kMaskBytes + 1);
    std::string_view* const cells = cells_.data();
    for (std::uint64_t mask = mask_of(line.substr(block), separator); mask != 0; mask &= mask - 1) {
      const std::size_t end = block + static_cast<std::size_t>(std::countr_zero(mask));
      cells[count++] = {line.data() + begin, end - begin};
      begin = end + 1;
    }
    block += kMaskBytes;
  } while (block < line.size());
  cells_[count] = line.substr(begin);
  count_ = count + 1;
  const auto has = [&](char c) { return c != separator && line.find(c) != std::string_view::npos; };
  if (!has(' ') && !has('\t') && !has('\r')) return;
  for (std::string_view& cell : std::span(cells_).first(count_)) cell = trimmed(cell);
}

std::size_t CellSplitter::cell_end(std::string_view text) const {
  return std::min(text.size(),
                  separator_ == " " ? text.find_first_of(" \t") : text.find(separator_));
}

std::string_view CellSplitter::after_blanks(std::string_view text) const {
  return text.substr(
      std::min(text.size(), text.find_first_not_of(separator_ == "\t" ? " " : " \t")));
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
  for (std::string_view rest = line;; rest.remove_prefix(separator_.size())) {
    if (!is_in_quotes_) {
      rest = after_blanks(rest);
      if (rest.empty() && separator_ == " " && !ends_.empty()) break;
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
  cells_.clear();
  count_ = ends_.size();
  for (const std::size_t end : ends_)
    cells_.push_back(
        trimmed(std::string_view(text_).substr(0, end).substr(std::exchange(begin, end))));
  return true;
}

}  // namespace hotrow::data
