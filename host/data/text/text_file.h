// A TextFile knows how one file is written, and makes samples of blocks of its rows.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/data/split.h"
#include "host/data/text/cell_splitter.h"
#include "host/data/text/line_reader.h"
#include "host/data/text/row_parser.h"

namespace hotrow::data {

// Where a line starts in a file.
struct TextPosition {
  // This counts bytes after any decoding.
  std::uint64_t offset = 0;
  // This counts from 1, and is unknown to a reader that started in the middle of the file.
  std::optional<std::uint64_t> line{};
};

// Whole rows of a file, with their line endings.
struct TextBlock {
  std::string text;
  TextPosition start;
  std::size_t lines = 0;
};

// Its errors are InvalidArgument, and name the file, line and column. Threads may share one.
class TextFile {
 public:
  // Judges the file by its first rows, and leaves `lines` at the first line of data.
  TextFile(Dataset dataset, Input input, LineReader& lines);
  TextFile(const TextFile&) = delete;
  TextFile& operator=(const TextFile&) = delete;

  const Input& input() const { return input_; }
  bool has_data() const { return parser_ != nullptr; }
  const TextPosition& start_of_data() const { return start_; }
  char ending() const { return ending_; }
  // This is the mean of the first rows.
  double bytes_per_row() const { return bytes_per_row_; }
  // Returns what the user should know of how the file is read.
  const std::vector<std::string>& notes() const { return notes_; }

  // Whether a reader can start in the middle of the file, at a line that is a whole row.
  bool can_be_cut() const { return can_be_cut_; }
  bool is_whole_row(std::string_view line) const;
  CellSplitter splitter() const { return splitter_; }

  Piece parse(const TextBlock& block) const;

  // Returns "file:line" for the line that lies `lines` further on.
  std::string place(const TextPosition& position, std::size_t lines) const;

 private:
  class BlockParser;
  FileHead judge(LineReader& lines);
  void match(const FileHead& head);

  Dataset dataset_;
  Input input_;
  // This is null if the file has no data.
  std::unique_ptr<RowParser> parser_;
  CellSplitter splitter_{",", true};
  std::string separator_;
  std::size_t width_ = 0;
  // These are the columns whose roles are guesses.
  std::vector<UsedColumn> watched_;

  char ending_ = '\n';
  TextPosition start_;
  std::uint64_t first_good_line_ = 0;
  double bytes_per_row_ = 1;
  bool can_be_cut_ = false;
  std::vector<std::string> notes_;
};

}  // namespace hotrow::data
