// A LineReader streams a file's lines as UTF-8, in bounded memory.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/inputs.h"
#include "hotrow/error.h"

namespace hotrow::data {

inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

// Returns a line without what is left of its ending, and without a byte order mark, which any line
// may have since files get joined end to end.
inline std::string_view bare_line(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  while (line.ends_with('\r')) line.remove_suffix(1);
  if (line.starts_with('\n')) line.remove_prefix(1);
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

class LineReader {
 public:
  // These two read an input from its start. `encoding` is as for find_encoding() in decoders.h.
  LineReader(const Input& input, const std::string& encoding);
  LineReader(const Input& input, ByteStream bytes, const std::string& encoding);
  // This reads plain UTF-8 from anywhere in a file whose line ending is known.
  LineReader(std::string name, ByteStream bytes, char ending)
      : name_(std::move(name)), bytes_(std::move(bytes)), ending_(ending) {}

  // Returns the next bare line, which is valid until the next call. Its errors name the file.
  std::optional<std::string_view> next();
  // Lines count from 1, and this is the number of the one last returned.
  std::uint64_t number() const { return number_; }
  // Returns up to `count` lines and 64 MiB, which next() will still return. Given some `patience`,
  // it also stops where a pipe pauses for that long, once it has `least` lines.
  std::vector<std::string> look_ahead(std::size_t count, std::optional<Duration> patience = {},
                                      std::size_t least = 0);

  struct Line {
    std::string_view text;
    // Where the line after it starts.
    std::size_t end = 0;
  };
  // Returns the bare line that starts `at` bytes into unread(), and reads more if it must. Returns
  // nothing at the end, or where a pipe pauses for `patience`. Its errors name no file.
  std::optional<Line> peek(std::size_t at, std::optional<Duration> patience = {});
  std::string_view unread() const { return bytes_.unread(); }
  void consume(std::size_t count) { bytes_.consume(count); }
  std::uint64_t consumed() const { return bytes_.consumed(); }

  // Whether the last peek() gave up on a pipe that has not ended.
  bool has_paused() const { return has_paused_; }
  // Whether the bytes are the file's own, with nothing decoded.
  bool is_plain() const { return is_plain_; }
  char ending() const { return ending_; }

  const std::string& name() const { return name_; }
  // Returns an error that reads "file:line: problem".
  InvalidArgument error(std::uint64_t line, const std::string& problem) const;

 private:
  char find_ending();

  std::string name_;
  ByteStream bytes_;
  char ending_ = 0;
  std::uint64_t number_ = 0;
  bool is_plain_ = true;
  bool has_paused_ = false;
};

}  // namespace hotrow::data
