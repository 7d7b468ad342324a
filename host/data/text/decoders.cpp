#include "host/data/text/decoders.h"

#define ZLIB_CONST
#include <archive.h>
#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "host/base/require.h"

namespace hotrow::data {
namespace {

using namespace std::string_view_literals;

template <class Decoder, class... Arguments>
ByteStream stream_of(ByteStream input, const Arguments&... arguments) {
  const ByteStream::IsIdle is_idle = input.is_idle();
  return ByteStream(
      std::bind_front(&Decoder::read, std::make_shared<Decoder>(std::move(input), arguments...)),
      is_idle);
}

// libarchive does not check gzip's checksum, and so would pass a damaged file off as whole.
class Gzip {
 public:
  explicit Gzip(ByteStream input) : input_(std::move(input)) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { inflateEnd(&stream_); }

  std::size_t read(std::span<char> into) {
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = static_cast<uInt>(into.size());
    while (stream_.avail_out == into.size()) {
      const bool is_between_members = stream_.total_in == 0;
      // Tapes and some tools pad an archive with zeros.
      while (is_between_members && input_.peek(1) == "\0"sv) input_.consume(1);
      if (input_.peek(1).empty()) {
        require(is_between_members, "the gzip data is cut off");
        break;
      }
      stream_.next_in = reinterpret_cast<const Bytef*>(input_.unread().data());
      stream_.avail_in = static_cast<uInt>(input_.unread().size());
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input_.consume(input_.unread().size() - stream_.avail_in);
      require((status == Z_STREAM_END ? inflateReset(&stream_) : status) == Z_OK,
              "the gzip data is damaged");
    }
    return into.size() - stream_.avail_out;
  }

 private:
  ByteStream input_;
  z_stream stream_{};
};

class Archive {
 public:
  explicit Archive(ByteStream input) : input_(std::move(input)) {
    if (handle_ == nullptr) throw std::bad_alloc();
    for (const auto support : {archive_read_support_filter_zstd, archive_read_support_filter_xz,
                               archive_read_support_filter_bzip2, archive_read_support_format_empty,
                               archive_read_support_format_raw}) {
      check(support(handle_.get()));
    }
    check(archive_read_open(handle_.get(), this, nullptr, supply, nullptr));
    archive_entry* entry = nullptr;
    has_ended_ = check(archive_read_next_header(handle_.get(), &entry)) == ARCHIVE_EOF;
  }

  // It takes one block at a time, so that it never waits to fill `into` from a slow pipe.
  std::size_t read(std::span<char> into) {
    while (block_.empty() && !has_ended_) {
      const void* data = nullptr;
      std::size_t size = 0;
      la_int64_t offset = 0;
      has_ended_ =
          check(archive_read_data_block(handle_.get(), &data, &size, &offset)) == ARCHIVE_EOF;
      block_ = {static_cast<const char*>(data), size};
      // The library stops silently where a second bzip2 stream has a damaged start.
      require(!has_ended_ ||
                  (archive_filter_bytes(handle_.get(), -1) == supplied_ && input_.peek(1).empty()),
              "it cannot be decompressed past its first part");
    }
    const std::size_t count = block_.copy(into.data(), into.size());
    block_.remove_prefix(count);
    return count;
  }

 private:
  static la_ssize_t supply(archive* /*handle*/, void* context, const void** bytes) {
    Archive& self = *static_cast<Archive*>(context);
    try {
      self.input_.peek(1);
    } catch (...) {  // No exception may pass through the library.
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    const std::string_view unread = self.input_.unread();
    self.input_.consume(unread.size());
    self.supplied_ += std::ssize(unread);
    *bytes = unread.data();
    return std::ssize(unread);
  }

  int check(int status) const {
    if (failure_) std::rethrow_exception(failure_);
    const char* const cause = archive_error_string(handle_.get());
    require(status >= 0, "it cannot be decompressed: {}", cause == nullptr ? "" : cause);
    return status;
  }

  ByteStream input_;
  la_int64_t supplied_ = 0;
  std::exception_ptr failure_;
  std::string_view block_;
  bool has_ended_ = false;
  std::unique_ptr<archive, decltype(&archive_read_free)> handle_{archive_read_new(),
                                                                 archive_read_free};
};

class Transcoder {
 public:
  Transcoder(ByteStream input, const std::string& encoding)
      : input_(std::move(input)),
        encoding_(encoding),
        converter_(iconv_open("UTF-8", encoding.c_str())) {
    require(reinterpret_cast<std::intptr_t>(converter_) != -1,
            "--encoding {} is unknown; iconv -l lists them", encoding);
  }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;
  ~Transcoder() { iconv_close(converter_); }

  std::size_t read(std::span<char> into) {
    char* to = into.data();
    for (std::size_t room = into.size(); !input_.peek(1).empty();) {
      char* from = const_cast<char*>(input_.unread().data());  // NOLINT: iconv does not write to it
      std::size_t left = input_.unread().size();
      const bool has_stopped = iconv(converter_, &from, &left, &to, &room) == ~std::size_t{0};
      input_.consume(input_.unread().size() - left);
      // What came before a fault is given first, so that the error has the right line.
      if (room != into.size()) return into.size() - room;
      require(!has_stopped || errno != EILSEQ, "the text is not {}", encoding_);
      require(left == 0 || input_.read_more(), "the text is cut off within a character of {}",
              encoding_);
    }
    return 0;
  }

 private:
  ByteStream input_;
  std::string encoding_;
  iconv_t converter_;
};

constexpr std::string_view kGzipStart = "\x1f\x8b";

// These are the starts of zstd, of the frames that pzstd adds to it, of xz and of bzip2.
bool is_for_libarchive(ByteStream& bytes) {
  return std::ranges::any_of(
      std::array{"\x28\xb5\x2f\xfd"sv, "\x50\x2a\x4d\x18"sv, "\xfd\x37zXZ"sv, "BZh"sv},
      [&](std::string_view start) { return bytes.starts_with(start); });
}

void refuse_other_formats(ByteStream& bytes) {
  require(!bytes.starts_with("PAR1\x15"), "it is Parquet within an archive: unpack it");
  require(!bytes.starts_with("PK\3\4") && !bytes.starts_with("\xd0\xcf\x11\xe0"),
          "it is a zip archive or a spreadsheet: unzip it, or save it as CSV");
  require(!bytes.starts_with(kGzipStart), "it is compressed twice: unpack it once");
  const std::string_view start = bytes.unread();
  require(start.substr(0, 512).find("\0ustar"sv) != 256,
          "it is a tar archive: unpack it, and name the folder");
  // A record has an eight-byte length and a checksum, and then an Example's first field.
  require(start.size() < 13 || start.substr(3, 5) != "\0\0\0\0\0"sv || start[12] != '\x0a',
          "it is a TFRecord file, which hotrow does not read: convert it to Parquet");
}

}  // namespace

bool is_compressed(ByteStream& bytes) {
  return bytes.starts_with(kGzipStart) || is_for_libarchive(bytes);
}

ByteStream decompressed(ByteStream bytes) {
  if (bytes.starts_with(kGzipStart)) bytes = stream_of<Gzip>(std::move(bytes));
  return is_for_libarchive(bytes) ? stream_of<Archive>(std::move(bytes)) : std::move(bytes);
}

std::string find_encoding(ByteStream& bytes, const std::string& stated) {
  constexpr auto kMarks =
      std::to_array<std::pair<std::string_view, const char*>>({{"\xef\xbb\xbf", ""},
                                                               {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                               {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                               {"\xff\xfe", "UTF-16LE"},
                                                               {"\xfe\xff", "UTF-16BE"}});
  refuse_other_formats(bytes);
  const auto* const marked =
      std::ranges::find_if(kMarks, [&](const auto& mark) { return bytes.starts_with(mark.first); });
  std::string chosen = marked == std::end(kMarks) ? stated : marked->second;
  require(!chosen.empty() || std::ranges::count(bytes.unread().substr(0, 512), '\0') < 4,
          "it holds NUL bytes, so it is not text; if it is UTF-16, give --encoding utf-16le");
  return chosen;
}

ByteStream as_utf8(ByteStream bytes, const std::string& encoding) {
  return encoding.empty() ? std::move(bytes) : stream_of<Transcoder>(std::move(bytes), encoding);
}

}  // namespace hotrow::data
