#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::data {

// Bytes that are read as they are needed, and kept until they are consumed. Errors are
// InvalidArgument, and leave naming the file to the caller.
class ByteStream {
 public:
  // Returns how many bytes it wrote, and 0 only at the end.
  using Source = std::function<std::size_t(std::span<char>)>;

  explicit ByteStream(Source source) : source_(std::move(source)) {}
  // Of a file or a pipe.
  static ByteStream open(const std::string& path);

  // Valid until more is read.
  std::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }
  void consume(std::size_t count) { begin_ += count; }
  // False at the end.
  bool read_more();
  // The next `count` bytes, or all that are left.
  std::string_view peek(std::size_t count);

 private:
  Source source_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool has_ended_ = false;
};

}  // namespace hotrow::data
