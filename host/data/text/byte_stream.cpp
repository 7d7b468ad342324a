#include "host/data/text/byte_stream.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"
#include "host/data/text/decoders.h"

namespace hotrow::data {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kReadBytes = 128 << 10;

ByteStream decoded(ByteStream encoded, std::shared_ptr<Decoder> decoder) {
  return ByteStream([input = std::move(encoded),
                     decoder = std::move(decoder)](std::span<char> into) mutable -> std::size_t {
    while (true) {
      const auto [taken, given] = decoder->run(input.unread(), into);
      input.consume(taken);
      if (given != 0) return given;
      if (taken != 0 || input.read_more()) continue;
      decoder->finish(input.unread());
      return 0;
    }
  });
}

void refuse_other_formats(std::string_view start) {
  struct Known {
    std::string_view magic;
    std::size_t offset;
    const char* advice;
  };
  constexpr auto kKnown = std::to_array<Known>(
      {{"PAR1", 0,
        "it is Parquet, and hotrow reads text. Convert it to CSV, as Python's "
        "pandas.read_parquet(FILE).to_csv(NEW_FILE) does; hotrow also reads standard input as '-'"},
       {"ARROW1\0\0"sv, 0, "it is an Arrow file, and hotrow reads text: save it as CSV"},
       {"\x1f\x8b", 0, "it is compressed twice: unpack it once"},
       {"PK\3\4", 0, "it is a zip archive or a spreadsheet: unzip it, or save it as CSV"},
       {"\xd0\xcf\x11\xe0", 0, "it is a spreadsheet: save it as CSV"},
       {"1AY&SY", 4, "it is compressed with bzip2: unpack it, or pipe it in through bzcat as '-'"},
       {"\xfd"
        "7zXZ",
        0, "it is compressed with xz: unpack it, or pipe it in through xzcat as '-'"},
       {"\0ustar"sv, 256, "it is a tar archive: unpack it, and name the folder"}});
  for (const auto& [magic, offset, advice] : kKnown) {
    if (start.size() > offset && start.substr(offset).starts_with(magic))
      throw InvalidArgument(advice);
  }
}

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

ByteStream decompressed(ByteStream bytes) {
  const std::string_view start = bytes.peek(4);
  if (start.starts_with("\x1f\x8b")) return decoded(std::move(bytes), make_gzip_decoder());
  // The second is a skippable frame, with which pzstd starts.
  if (start == "\x28\xb5\x2f\xfd" || start == "\x50\x2a\x4d\x18")
    return decoded(std::move(bytes), make_zstd_decoder());
  return bytes;
}

ByteStream as_utf8(ByteStream bytes, const std::string& encoding) {
  constexpr auto kMarks =
      std::to_array<std::pair<std::string_view, const char*>>({{"\xef\xbb\xbf", ""},
                                                               {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                               {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                               {"\xff\xfe", "UTF-16LE"},
                                                               {"\xfe\xff", "UTF-16BE"}});
  const std::string_view start = bytes.peek(512);
  refuse_other_formats(start);
  const auto* const marked =
      std::ranges::find_if(kMarks, [&](const auto& mark) { return start.starts_with(mark.first); });
  const std::string chosen = marked == std::end(kMarks) ? encoding : marked->second;
  if (!chosen.empty()) return decoded(std::move(bytes), make_text_decoder(chosen));
  require(std::ranges::count(start, '\0') < 4,
          "it holds NUL bytes, so it is not text; if it is UTF-16, give --encoding utf-16le");
  return bytes;
}

}  // namespace hotrow::data
