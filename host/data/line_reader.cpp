#include "host/data/line_reader.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "host/core/errors.h"

namespace hotrow::data {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr unsigned kReadBytes = 256 << 10;

}  // namespace

void LineReader::Close::operator()(gzFile_s* file) const noexcept { gzclose(file); }

LineReader::LineReader(std::string path)
    : path_(std::move(path)), buffer_(kMaxLineBytes + kReadBytes) {
  std::error_code failure;
  // Every worker and every epoch reads from the start, which a pipe cannot offer.
  if (!std::filesystem::is_regular_file(path_, failure)) {
    throw InvalidArgument(fmt::format("cannot read {}: {}", path_,
                                      failure ? failure.message() : "it is not a regular file"));
  }
  file_.reset(gzopen(path_.c_str(), "rbe"));
  if (file_ == nullptr) {
    throw InvalidArgument(fmt::format("cannot read {}: {}", path_, system_error_text()));
  }
  gzbuffer(file_.get(), kReadBytes / 2);
}

InvalidArgument LineReader::error(const std::string& problem) const {
  return InvalidArgument(fmt::format("{}:{}: {}", path_, line_, problem));
}

bool LineReader::refill() {
  if (unread_.size() > kMaxLineBytes) {
    throw error(fmt::format("the line is longer than {} bytes", kMaxLineBytes));
  }
  if (!unread_.empty()) std::memmove(buffer_.data(), unread_.data(), unread_.size());
  const int count = gzread(file_.get(), buffer_.data() + unread_.size(), kReadBytes);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (count <= 0 && status != Z_OK) {
    throw error(status == Z_ERRNO       ? system_error_text()
                : status == Z_BUF_ERROR ? "the gzip data is cut off"
                                        : "the gzip data is damaged");
  }
  unread_ = {buffer_.data(), unread_.size() + static_cast<std::size_t>(count)};
  return count > 0;
}

std::optional<std::string_view> LineReader::next() {
  ++line_;
  std::size_t end = unread_.find('\n');
  while (end == std::string_view::npos && refill()) end = unread_.find('\n');
  if (unread_.empty()) return std::nullopt;
  std::string_view line = unread_.substr(0, end);
  unread_.remove_prefix(std::min(line.size() + 1, unread_.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  // On any line, since files get joined end to end.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

}  // namespace hotrow::data
