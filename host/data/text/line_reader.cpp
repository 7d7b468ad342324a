#include "host/data/text/line_reader.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/data/text/decoders.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kMaxBytesAhead = std::size_t{64} << 20;

}  // namespace

LineReader::LineReader(const Input& input, const std::string& encoding)
    : LineReader(input, reading(input, [&] { return ByteStream::open(input.path); }), encoding) {}

LineReader::LineReader(const Input& input, ByteStream bytes, const std::string& encoding)
    : name_(input.name), bytes_(std::move(bytes)) {
  reading(input, [&] {
    is_plain_ = !is_compressed(bytes_);
    bytes_ = decompressed(std::move(bytes_));
    const std::string found = find_encoding(bytes_, encoding);
    is_plain_ &= found.empty();
    bytes_ = as_utf8(std::move(bytes_), found);
  });
}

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

std::optional<LineReader::Line> LineReader::peek(std::size_t at, std::optional<Duration> patience) {
  if (ending_ == 0) ending_ = find_ending();
  has_paused_ = false;
  for (std::size_t end = at;;) {
    end = std::min(unread().find(ending_, end), unread().size());
    require(end - at <= kMaxLineBytes, "the line is longer than the limit of {} bytes",
            kMaxLineBytes);
    if (end != unread().size()) return Line{bare_line(unread().substr(at, end - at)), end + 1};
    has_paused_ = patience && bytes_.is_idle() && bytes_.is_idle()(*patience);
    if (has_paused_) return std::nullopt;
    if (bytes_.read_more()) continue;
    if (at == end) return std::nullopt;
    return Line{bare_line(unread().substr(at)), end};
  }
}

std::optional<std::string_view> LineReader::next() {
  ++number_;
  try {
    const std::optional<Line> line = peek(0);
    if (!line) return std::nullopt;
    consume(line->end);
    return line->text;
  } catch (const InvalidArgument& problem) {
    throw error(number_, problem.what());
  }
}

std::vector<std::string> LineReader::look_ahead(std::size_t count, std::optional<Duration> patience,
                                                std::size_t least) {
  std::vector<std::string> lines;
  try {
    for (std::size_t at = 0; lines.size() < count && at < kMaxBytesAhead;) {
      const std::optional<Line> line = peek(at, lines.size() < least ? std::nullopt : patience);
      if (!line) break;
      lines.emplace_back(line->text);
      at = line->end;
    }
  } catch (const InvalidArgument& problem) {
    throw error(number_ + lines.size() + 1, problem.what());
  }
  return lines;
}

}  // namespace hotrow::data
