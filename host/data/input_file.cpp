#include "host/data/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "host/core/errors.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kBufferBytes = 128 << 10;

}  // namespace

// Not zlib's gzread, which takes a member with a damaged header for the end of the file.
class InputFile::Inflater {
 public:
  Inflater() {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  bool is_between_members() const { return stream_.total_in == 0; }

  // Consumes the front of `input`, and returns how many bytes it wrote.
  std::size_t run(std::span<unsigned char>& input, std::span<char> output) {
    // Tapes and some tools pad an archive with zeros.
    while (is_between_members() && !input.empty() && input.front() == 0) input = input.subspan(1);
    stream_.next_in = input.data();
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_STREAM_END) status = inflateReset(&stream_);
    if (status != Z_OK && status != Z_BUF_ERROR) throw InvalidArgument("the gzip data is damaged");
    input = input.last(stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
};

InputFile::InputFile(const std::string& path) : buffer_(kBufferBytes) {
  try {
    std::error_code failure;
    // Every worker and every epoch reads from the start, which a pipe cannot offer.
    if (!std::filesystem::is_regular_file(path, failure)) {
      throw InvalidArgument(failure ? failure.message() : "it is not a regular file");
    }
    file_ = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file_.is_open()) throw InvalidArgument(system_error_text());
    fill();
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("cannot read {}: {}", path, error.what()));
  }
  if (unread_.size() >= 2 && unread_[0] == 0x1f && unread_[1] == 0x8b) {
    inflater_ = std::make_unique<Inflater>();
  }
}

InputFile::~InputFile() = default;

bool InputFile::fill() {
  while (unread_.empty()) {
    const ssize_t count = ::read(file_.get(), buffer_.data(), buffer_.size());
    if (count == 0) return false;
    if (count < 0 && errno != EINTR) throw InvalidArgument(system_error_text());
    if (count > 0) unread_ = std::span(buffer_).first(static_cast<std::size_t>(count));
  }
  return true;
}

std::size_t InputFile::read(std::span<char> into) {
  if (inflater_ == nullptr) {
    const std::size_t count = fill() ? std::min(into.size(), unread_.size()) : 0;
    std::ranges::copy(unread_.first(count), reinterpret_cast<unsigned char*>(into.data()));
    unread_ = unread_.subspan(count);
    return count;
  }
  while (true) {
    const bool more = fill();
    if (const std::size_t count = inflater_->run(unread_, into); count != 0) return count;
    if (more) continue;
    if (!inflater_->is_between_members()) throw InvalidArgument("the gzip data is cut off");
    return 0;
  }
}

}  // namespace hotrow::data
