#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/input_file.h"
#include "hotrow/error.h"

namespace hotrow::data {

// Streams the lines of a text file, plain or gzipped, through a fixed buffer. Whatever is wrong
// with the file is an InvalidArgument that names it.
class LineReader {
 public:
  static constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

  explicit LineReader(std::string path);

  // Without its line ending or a byte order mark. Valid until the next call.
  std::optional<std::string_view> next();

  // An error in the line last returned.
  InvalidArgument error(const std::string& problem) const;

 private:
  // False at the end of the file.
  bool refill();

  std::string path_;
  InputFile file_;
  std::vector<char> buffer_;
  std::string_view unread_;
  std::uint64_t line_ = 0;
};

}  // namespace hotrow::data
