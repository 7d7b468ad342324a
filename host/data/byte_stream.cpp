#include "host/data/byte_stream.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"

namespace hotrow::data {
namespace {

// Each read from a bucket is a request, which takes tens of milliseconds whatever its size.
constexpr std::size_t kLargestRead = std::size_t{8} << 20;
constexpr std::size_t kSmallestRead = 512;

ByteStream open_pipe(const std::string& path) {
  // Opening standard input by name fails if it is a socket, or another user's pipe.
  const auto pipe = std::make_shared<FileDescriptor>(
      path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!pipe->is_open()) throw InvalidArgument(system_error_text());
  require(isatty(pipe->get()) == 0, "it is a terminal: pipe the data in, or name a file");
  const auto source = [pipe](std::span<char> into) {
    while (true) {
      const ssize_t count = read(pipe->get(), into.data(), into.size());
      if (count >= 0) return static_cast<std::size_t>(count);
      if (errno != EINTR) throw InvalidArgument(system_error_text());
    }
  };
  const auto is_idle = [pipe](Duration patience) {
    pollfd watched{pipe->get(), POLLIN, 0};
    return poll(&watched, 1, static_cast<int>(patience.count())) == 0;
  };
  return ByteStream(source, is_idle);
}

}  // namespace

bool is_pipe(const std::string& path) {
  std::error_code unknown;
  return path == "-" || std::filesystem::is_other(path, unknown);
}

ByteStream ByteStream::open(const std::string& path) {
  if (is_pipe(path)) return open_pipe(path);
  ByteStream bytes(open_file(path), 0, 0);
  if (is_in_bucket(path)) bytes.most_read_bytes_ = kLargestRead;
  return bytes;
}

ByteStream::ByteStream(std::shared_ptr<const File> file, std::uint64_t offset,
                       std::uint64_t expected)
    : source_([file = std::move(file), offset](std::span<char> into) mutable {
        const std::size_t count = file->read(offset, into);
        offset += count;
        return count;
      }),
      expected_(expected) {
  if (expected != 0) read_bytes_ = kSmallestRead;
}

bool ByteStream::read_more() {
  if (has_ended_) return false;
  const std::size_t wanted =
      total_ < expected_
          ? std::min<std::uint64_t>(expected_ - total_, kLargestRead)
          : std::exchange(read_bytes_, std::min(read_bytes_ + read_bytes_ / 2, most_read_bytes_));
  if (end_ + wanted > buffer_.size()) {
    const std::string_view kept = unread();
    const std::size_t needed = kept.size() + wanted;
    const Buffer next = needed <= buffer_.size() ? buffer_ : allocate_host(needed + needed / 2);
    std::ranges::copy(kept, next.as<char>());
    buffer_ = next;
    begin_ = 0;
    end_ = kept.size();
  }
  const std::size_t count = source_({buffer_.as<char>() + end_, wanted});
  end_ += count;
  total_ += count;
  has_ended_ = count == 0;
  return !has_ended_;
}

std::string_view ByteStream::peek(std::size_t count) {
  while (unread().size() < count && read_more()) {
  }
  return unread().substr(0, count);
}

bool ByteStream::starts_with(std::string_view start) {
  while (unread().size() < start.size() && start.starts_with(unread()) && read_more()) {
  }
  return unread().starts_with(start);
}

}  // namespace hotrow::data
