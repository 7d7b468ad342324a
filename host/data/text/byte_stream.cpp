#include "host/data/text/byte_stream.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kReadBytes = 128 << 10;

}  // namespace

ByteStream ByteStream::open(const std::string& path) {
  // Opening standard input by name fails if it is a socket, or another user's pipe.
  const auto file = std::make_shared<FileDescriptor>(
      path == "-" ? dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file->is_open()) throw InvalidArgument(system_error_text());
  require(isatty(file->get()) == 0, "it is a terminal: pipe the data in, or name a file");
  return ByteStream([file](std::span<char> into) {
    while (true) {
      const ssize_t count = read(file->get(), into.data(), into.size());
      if (count >= 0) return static_cast<std::size_t>(count);
      if (errno != EINTR) throw InvalidArgument(system_error_text());
    }
  });
}

bool ByteStream::read_more() {
  if (has_ended_) return false;
  if (begin_ != 0) std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  buffer_.resize(std::max(buffer_.size(), end_ + kReadBytes));
  const std::size_t count = source_({buffer_.data() + end_, kReadBytes});
  end_ += count;
  has_ended_ = count == 0;
  return !has_ended_;
}

std::string_view ByteStream::peek(std::size_t count) {
  while (unread().size() < count && read_more()) {
  }
  return unread().substr(0, count);
}

}  // namespace hotrow::data
