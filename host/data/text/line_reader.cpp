#include "host/data/text/line_reader.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/data/text/decoders.h"

namespace hotrow::data {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::size_t kMaxBytesAhead = std::size_t{64} << 20;

ByteStream open_text(const Input& input, const std::string& encoding) {
  try {
    return as_utf8(decompressed(ByteStream::open(input.path)), encoding);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("cannot read {}: {}", input.name, error.what()));
  }
}

}  // namespace

LineReader::LineReader(const Input& input, const std::string& encoding)
    : name_(input.name), bytes_(open_text(input, encoding)) {}

InvalidArgument LineReader::error(std::uint64_t line, const std::string& problem) const {
  return InvalidArgument(fmt::format("{}:{}: {}", name_, line, problem));
}

// Returns '\r' if the first line ends in that alone, as on old Macs, and otherwise '\n'.
char LineReader::find_ending() {
  while (true) {
    const std::string_view text = bytes_.unread();
    const std::size_t after = text.find_first_not_of('\r', text.find_first_of("\r\n"));
    if (after != std::string_view::npos) return text[after] == '\n' ? '\n' : '\r';
    if (text.size() > kMaxLineBytes || !bytes_.read_more()) return '\n';
  }
}

std::optional<std::string_view> LineReader::read(std::uint64_t line) {
  std::size_t end = 0;
  try {
    if (ending_ == 0) ending_ = find_ending();
    do {
      end = std::min(bytes_.unread().find(ending_, end), bytes_.unread().size());
      require(end <= kMaxLineBytes, "the line is longer than the limit of {} bytes", kMaxLineBytes);
    } while (end == bytes_.unread().size() && bytes_.read_more());
  } catch (const InvalidArgument& problem) {
    throw error(line, problem.what());
  }
  if (bytes_.unread().empty()) return std::nullopt;
  std::string_view text = bytes_.unread().substr(0, end);
  bytes_.consume(std::min(end + 1, bytes_.unread().size()));
  while (text.ends_with('\r')) text.remove_suffix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  // The mark may be on any line, since files get joined end to end.
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text;
}

std::optional<std::string_view> LineReader::next() {
  ++number_;
  if (returned_ahead_ < ahead_.size()) return ahead_[returned_ahead_++];
  return read(number_);
}

const std::vector<std::string>& LineReader::look_ahead(std::size_t count) {
  for (std::size_t bytes = 0; ahead_.size() < count && bytes < kMaxBytesAhead;) {
    const std::optional<std::string_view> line = read(number_ + ahead_.size() + 1);
    if (!line) break;
    bytes += ahead_.emplace_back(*line).size();
  }
  return ahead_;
}

}  // namespace hotrow::data
