// A LineReader streams a file's lines as UTF-8, in bounded memory.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/inputs.h"
#include "host/data/text/byte_stream.h"
#include "hotrow/error.h"

namespace hotrow::data {

inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

// An error in one line, after which the next can still be read. It names no file or line.
class BadLine : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// Whatever is wrong with the file is an InvalidArgument that names it.
class LineReader {
 public:
  // `encoding` is as for as_utf8() in decoders.h.
  LineReader(const Input& input, const std::string& encoding);

  // Returns the next line without its ending or a byte order mark. It is valid until the next call.
  std::optional<std::string_view> next();
  // Lines count from 1, and this is the number of the one last returned.
  std::uint64_t number() const { return number_; }

  // Returns up to `count` lines and 64 MiB, which next() will still return. Call it only once.
  const std::vector<std::string>& look_ahead(std::size_t count);

  const std::string& name() const { return name_; }
  // Returns an error that reads "file:line: problem".
  InvalidArgument error(std::uint64_t line, const std::string& problem) const;

 private:
  std::optional<std::string_view> read(std::uint64_t line);
  char find_ending();

  std::string name_;
  ByteStream bytes_;
  char ending_ = 0;
  std::uint64_t number_ = 0;
  std::vector<std::string> ahead_;
  std::size_t returned_ahead_ = 0;
};

}  // namespace hotrow::data
