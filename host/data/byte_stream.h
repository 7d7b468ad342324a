// A ByteStream reads bytes as they are needed, and keeps them until they are consumed.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "host/base/buffer.h"
#include "host/base/deadline.h"
#include "host/data/file.h"

namespace hotrow::data {

// Its errors are InvalidArgument, and leave naming the file to the caller.
class ByteStream {
 public:
  // Returns how many bytes it wrote, and 0 only at the end.
  using Source = std::function<std::size_t(std::span<char>)>;
  // Returns true if a pipe's writer has neither written nor closed it within that time.
  using IsIdle = std::function<bool(Duration)>;

  explicit ByteStream(Source source, IsIdle is_idle = {})
      : source_(std::move(source)), is_idle_(std::move(is_idle)) {}
  // Opens a file or a pipe. The path "-" means standard input.
  static ByteStream open(const std::string& path);
  // Reads on from `offset`. It takes the `expected` bytes in large reads, and any more sparingly.
  ByteStream(std::shared_ptr<const File> file, std::uint64_t offset, std::uint64_t expected);

  // The view is valid until more is read.
  std::string_view unread() const { return {buffer_.as<char>() + begin_, end_ - begin_}; }
  void consume(std::size_t count) { begin_ += count; }
  std::uint64_t consumed() const { return total_ - (end_ - begin_); }
  // Returns false at the end.
  bool read_more();
  // Returns the next `count` bytes, or all that are left, without consuming them.
  std::string_view peek(std::size_t count);
  // It reads no further than it takes to know, so it does not wait on a pipe without need.
  bool starts_with(std::string_view start);

  // This is empty unless the bytes come from a pipe.
  const IsIdle& is_idle() const { return is_idle_; }

 private:
  Source source_;
  IsIdle is_idle_;
  // Reads start small, for those who want only a file's first lines, and grow.
  std::size_t read_bytes_ = std::size_t{16} << 10;
  std::size_t most_read_bytes_ = std::size_t{256} << 10;
  std::uint64_t expected_ = 0;

  Buffer buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t total_ = 0;
  bool has_ended_ = false;
};

bool is_pipe(const std::string& path);

}  // namespace hotrow::data
