#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace hotrow::data {

// Turns one stream of bytes into another, a piece at a time. Errors are InvalidArgument.
class Decoder {
 public:
  struct Progress {
    std::size_t taken = 0;
    std::size_t given = 0;
  };

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  // It does nothing if it needs more input.
  virtual Progress run(std::string_view input, std::span<char> output) = 0;
  // Throws if the input, of which `rest` was not taken, cannot end here.
  virtual void finish(std::string_view rest) const = 0;
};

// Both take archives that were joined end to end.
std::unique_ptr<Decoder> make_gzip_decoder();
std::unique_ptr<Decoder> make_zstd_decoder();
// To UTF-8, from an encoding that iconv knows.
std::unique_ptr<Decoder> make_text_decoder(const std::string& encoding);

}  // namespace hotrow::data
