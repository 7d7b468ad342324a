#include "host/data/text/text_splits.h"

#include <algorithm>

#include "host/base/require.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kBytesInPiece = std::size_t{1} << 20;
constexpr std::size_t kLinesLookedAt = 8;
// A pipe that is silent for this long gets answers to the rows that it has sent.
constexpr Duration kPause{2};

class TextSplit final : public SplitReader {
 public:
  // `lines` is at `start`, and the split ends at the first row that starts at `end` or later.
  TextSplit(std::shared_ptr<const TextFile> file, LineReader lines, TextPosition start,
            std::uint64_t end, std::size_t lines_in_piece)
      : file_(std::move(file)),
        lines_(std::move(lines)),
        splitter_(file_->splitter()),
        position_(start),
        end_(end),
        lines_in_piece_(lines_in_piece),
        has_ended_(!file_->has_data()) {}

  // Passes over the rest of the current line, and any more that the range before this one reads.
  void find_first_row() {
    for (bool is_partial = true; !has_ended_; is_partial = false) {
      const std::optional<LineReader::Line> line = peek(0, 0, {});
      has_ended_ = !line || position_.offset >= end_;
      if (has_ended_ || (!is_partial && starts_row(0, 0))) return;
      advance(line->end, 1);
    }
  }

  Conversion next() override {
    std::size_t bytes = 0;
    std::size_t count = 0;
    // A row that is still within quotes started at this offset.
    std::optional<std::size_t> open_row;
    while (!has_ended_) {
      const bool is_full = count >= lines_in_piece_ || bytes >= kBytesInPiece;
      if (open_row ? bytes - *open_row > kMaxLineBytes : is_full) break;
      if (position_.offset + bytes >= end_ && starts_row(bytes, count)) {
        if (open_row) throw cut_within_quotes(count);
        has_ended_ = true;
        break;
      }
      const std::optional<LineReader::Line> line =
          peek(bytes, count, open_row || count == 0 ? std::nullopt : std::optional(kPause));
      has_ended_ = !line && !lines_.has_paused();
      if (!line) break;
      open_row = ends_in_quotes(line->text, open_row.has_value())
                     ? std::optional(open_row.value_or(bytes))
                     : std::nullopt;
      bytes = line->end;
      ++count;
    }
    if (count == 0) return nullptr;
    has_ended_ |= open_row.has_value();  // The parser says what is wrong.
    TextBlock block{std::string(lines_.unread().substr(0, bytes)), position_, count};
    advance(bytes, count);
    // A full block may also be the last before a pause.
    if (!has_ended_ && !lines_.has_paused()) peek(0, 0, kPause);
    return [file = file_, block = std::move(block), is_paused = lines_.has_paused()] {
      Piece piece = file->parse(block);
      piece.precedes_pause = is_paused;
      return piece;
    };
  }

 private:
  std::optional<LineReader::Line> peek(std::size_t at, std::size_t line,
                                       std::optional<Duration> patience) {
    try {
      return lines_.peek(at, patience);
    } catch (const InvalidArgument& problem) {
      throw InvalidArgument(file_->place(position_, line) + ": " + problem.what());
    }
  }

  // Returns whether a range may start at the line that lies `at` bytes ahead. A line within a
  // quoted cell may look like a row, and then the cell's closing quote usually follows soon.
  bool starts_row(std::size_t at, std::size_t number) {
    std::optional<LineReader::Line> line = peek(at, number, {});
    if (!line || !file_->is_whole_row(line->text)) return false;
    for (std::size_t ahead = 1; ahead <= kLinesLookedAt; ++ahead) {
      line = peek(line->end, number + ahead, {});
      if (!line) break;
      if (line->text.find('"') != std::string_view::npos) return file_->is_whole_row(line->text);
    }
    return true;
  }

  void advance(std::size_t bytes, std::size_t lines) {
    lines_.consume(bytes);
    position_.offset += bytes;
    if (position_.line) *position_.line += lines;
  }

  bool ends_in_quotes(std::string_view line, bool starts_in_quotes) {
    if (!starts_in_quotes && line.find('"') == std::string_view::npos) return false;
    try {
      return !splitter_.add_line(line);
    } catch (const BadLine&) {
      return false;
    }
  }

  // The next range takes this line for the start of a row.
  InvalidArgument cut_within_quotes(std::size_t line) const {
    return InvalidArgument(file_->place(position_, line) +
                           ": this looks like a row, but a quote above it is still open; say "
                           "whether it is meant to be with --quotes yes or no, in a new job, which "
                           "may have a --warm-start");
  }

  std::shared_ptr<const TextFile> file_;
  LineReader lines_;
  CellSplitter splitter_;
  TextPosition position_;
  std::uint64_t end_;
  std::size_t lines_in_piece_;
  bool has_ended_;
};

}  // namespace

std::unique_ptr<SplitReader> read_stream(std::shared_ptr<const TextFile> file, LineReader lines,
                                         std::size_t lines_in_piece) {
  const TextPosition start = file->start_of_data();
  return std::make_unique<TextSplit>(std::move(file), std::move(lines), start, Split::kToTheEnd,
                                     lines_in_piece);
}

std::unique_ptr<SplitReader> read_byte_range(std::shared_ptr<const TextFile> file,
                                             std::uint64_t begin, std::uint64_t end) {
  const Input& input = file->input();
  const TextPosition data = file->start_of_data();
  // The byte before `begin` shows whether a line starts just there.
  const TextPosition start = begin == 0 ? data : TextPosition{data.offset + begin - 1};
  // The last row runs on past the end, and some after it are looked at.
  const auto beyond = static_cast<std::uint64_t>((kLinesLookedAt + 4) * file->bytes_per_row());
  ByteStream bytes = reading(input, [&] {
    std::unique_ptr<File> opened = open_file(input.path);
    require(opened->size() >= input.bytes, "it has become shorter since the job started");
    return ByteStream(std::move(opened), start.offset, end - begin + beyond);
  });
  LineReader lines(input.name, std::move(bytes), file->ending());
  auto split = std::make_unique<TextSplit>(std::move(file), std::move(lines), start,
                                           data.offset + end, kLinesInPiece);
  if (begin != 0) split->find_first_row();
  return split;
}

}  // namespace hotrow::data
