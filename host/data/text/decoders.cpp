#include "host/data/text/decoders.h"

#define ZLIB_CONST
#include <iconv.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cerrno>

#include "host/base/require.h"

namespace hotrow::data {
namespace {

// Not zlib's gzread, which takes a member with a damaged header for the end of the file.
class GzipDecoder final : public Decoder {
 public:
  GzipDecoder() {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecoder() override { inflateEnd(&stream_); }

  Progress run(std::string_view input, std::span<char> output) override {
    // Tapes and some tools pad an archive with zeros.
    if (is_between_members() && input.starts_with('\0'))
      return {std::min(input.size(), input.find_first_not_of('\0')), 0};
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_STREAM_END) status = inflateReset(&stream_);
    require(status == Z_OK || status == Z_BUF_ERROR, "the gzip data is damaged");
    return {input.size() - stream_.avail_in, output.size() - stream_.avail_out};
  }

  void finish(std::string_view /*rest*/) const override {
    require(is_between_members(), "the gzip data is cut off");
  }

 private:
  bool is_between_members() const { return stream_.total_in == 0; }

  z_stream stream_{};
};

class ZstdDecoder final : public Decoder {
 public:
  ZstdDecoder() {
    if (context_ == nullptr) throw std::bad_alloc();
  }
  ~ZstdDecoder() override { ZSTD_freeDCtx(context_); }

  Progress run(std::string_view input, std::span<char> output) override {
    if (input.empty() && is_between_frames_) return {};
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context_, &to, &from);
    require(ZSTD_getErrorCode(status) != ZSTD_error_frameParameter_windowTooLarge,
            "its zstd window is over the limit of 128 MiB: pipe it in through zstd -dc --long=31");
    require(ZSTD_isError(status) == 0, "the zstd data is damaged: {}", ZSTD_getErrorName(status));
    is_between_frames_ = status == 0;
    return {from.pos, to.pos};
  }

  void finish(std::string_view /*rest*/) const override {
    require(is_between_frames_, "the zstd data is cut off");
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
  bool is_between_frames_ = true;
};

class TextDecoder final : public Decoder {
 public:
  explicit TextDecoder(const std::string& encoding)
      : encoding_(encoding), converter_(iconv_open("UTF-8", encoding.c_str())) {
    require(reinterpret_cast<std::intptr_t>(converter_) != -1,
            "--encoding {} is unknown; iconv -l lists them", encoding);
  }
  ~TextDecoder() override { iconv_close(converter_); }

  Progress run(std::string_view input, std::span<char> output) override {
    if (input.empty()) return {};
    char* from = const_cast<char*>(input.data());  // NOLINT: iconv does not write to it
    char* to = output.data();
    std::size_t from_left = input.size();
    std::size_t to_left = output.size();
    const bool has_stopped = iconv(converter_, &from, &from_left, &to, &to_left) == ~std::size_t{0};
    // What came before a fault is given first, so that the error has the right line.
    require(!has_stopped || errno != EILSEQ || to_left != output.size(), "the text is not {}",
            encoding_);
    return {input.size() - from_left, output.size() - to_left};
  }

  void finish(std::string_view rest) const override {
    require(rest.empty(), "the text is cut off within a character of {}", encoding_);
  }

 private:
  std::string encoding_;
  iconv_t converter_;
};

}  // namespace

std::unique_ptr<Decoder> make_gzip_decoder() { return std::make_unique<GzipDecoder>(); }
std::unique_ptr<Decoder> make_zstd_decoder() { return std::make_unique<ZstdDecoder>(); }
std::unique_ptr<Decoder> make_text_decoder(const std::string& encoding) {
  return std::make_unique<TextDecoder>(encoding);
}

}  // namespace hotrow::data
