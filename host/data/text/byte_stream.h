// A ByteStream reads bytes as they are needed, and keeps them until they are consumed.

#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::data {

// Its errors are InvalidArgument, and leave naming the file to the caller.
class ByteStream {
 public:
  // Returns how many bytes it wrote, and 0 only at the end.
  using Source = std::function<std::size_t(std::span<char>)>;

  explicit ByteStream(Source source) : source_(std::move(source)) {}
  static ByteStream open(const std::string& path);

  // The view is valid until more is read.
  std::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }
  void consume(std::size_t count) { begin_ += count; }
  // Returns false at the end.
  bool read_more();
  // Returns the next `count` bytes, or all that are left, without consuming them.
  std::string_view peek(std::size_t count);

 private:
  Source source_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool has_ended_ = false;
};

}  // namespace hotrow::data
