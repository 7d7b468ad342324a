#include "host/data/line_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace hotrow::data {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr unsigned kReadBytes = 256 << 10;

}  // namespace

LineReader::LineReader(std::string path)
    : path_(std::move(path)), file_(path_), buffer_(kMaxLineBytes + kReadBytes) {}

InvalidArgument LineReader::error(const std::string& problem) const {
  return InvalidArgument(fmt::format("{}:{}: {}", path_, line_, problem));
}

bool LineReader::refill() {
  if (unread_.size() > kMaxLineBytes) {
    throw error(fmt::format("the line is longer than {} bytes", kMaxLineBytes));
  }
  if (!unread_.empty()) std::memmove(buffer_.data(), unread_.data(), unread_.size());
  try {
    const std::size_t count = file_.read({buffer_.data() + unread_.size(), kReadBytes});
    unread_ = {buffer_.data(), unread_.size() + count};
    return count != 0;
  } catch (const InvalidArgument& problem) {
    throw error(problem.what());
  }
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
