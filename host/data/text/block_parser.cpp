#include <fmt/format.h>

#include <algorithm>

#include "host/data/columns/column_guess.h"
#include "host/data/text/text_file.h"
#include "host/data/text_column.h"

namespace hotrow::data {

// Makes the samples of one block, and deals with its bad lines.
class TextFile::BlockParser {
 public:
  BlockParser(const TextFile& file, const TextBlock& block)
      : file_(file),
        dataset_(file.dataset_),
        block_(block),
        rest_(block.text),
        splitter_(file.splitter_),
        watched_(file.watched_.size()) {}

  Piece run() {
    const SampleShape shape = dataset_.schema.shape();
    const Sample skipped{std::vector(shape.targets, kSkippedLine),
                         std::vector<float>(shape.numbers), std::vector<Key>(shape.ids)};
    Piece piece{Samples(shape, block_.lines)};
    for (Sample sample = skipped; !rest_.empty();) {
      try {
        split_row();
        if (!file_.parser_->is_sample(splitter_.cells())) continue;
        file_.parser_->parse(splitter_.cells(), sample);
        piece.samples.push_back(sample);
        keep_watched_cells();
      } catch (const BadLine& fault) {
        skip_or_throw(fault.what());
        ++piece.bad_lines;
        if (dataset_.labels == Labels::kOptional) piece.samples.push_back(skipped);
      }
    }
    check_guesses();
    take_logarithms(piece.samples.numeric());
    return piece;
  }

 private:
  std::string_view take_line() {
    const std::size_t end = std::min(rest_.size(), rest_.find(file_.ending_));
    const std::string_view line = rest_.substr(0, end);
    rest_.remove_prefix(std::min(rest_.size(), end + 1));
    ++lines_taken_;
    return bare_line(line);
  }

  bool has_cells_of_a_row(std::string_view line) const {
    CellSplitter plain(file_.separator_, false);
    return file_.width_ > 1 && plain.add_line(line) && plain.cells().size() == file_.width_;
  }

  InvalidArgument error(const std::string& problem) const {
    return InvalidArgument(file_.place(block_.start, row_line_) + ": " + problem);
  }

  void split_row() {
    row_line_ = lines_taken_;
    row_offset_ = block_.text.size() - rest_.size();
    std::string_view line = take_line();
    if (splitter_.add_line(line)) return;

    // The errors below are never skipped, since a stray quote takes good rows with it.
    const bool may_be_stray = !dataset_.text.has_quotes && has_cells_of_a_row(line);
    do {
      if (rest_.empty())
        throw error("a quote is not closed; if quotes are just text here, give --quotes no");
      line = take_line();
      if (may_be_stray && has_cells_of_a_row(line)) {
        throw error(
            "a quote runs on over what look like rows; say whether it is meant to with --quotes "
            "yes or no");
      }
    } while (!splitter_.add_line(line));
  }

  void skip_or_throw(const std::string& problem) const {
    if (const std::size_t lines = lines_taken_ - row_line_; lines != 1)
      throw error(fmt::format("a quote runs on over {} lines, and then {}", lines, problem));
    if (!dataset_.text.skips_bad_lines) {
      const bool is_at_top =
          block_.start.line && *block_.start.line + row_line_ < file_.first_good_line_;
      throw error(fmt::format("{}; --skip-bad-lines skips such lines{}", problem,
                              is_at_top ? ", and --skip-lines N a title" : ""));
    }
    if (dataset_.skipped == nullptr) return;
    dataset_.skipped->note(file_.input_.name, block_.start.offset + row_offset_,
                           [&] { return std::string(error(problem).what()); });
  }

  void keep_watched_cells() {
    if (watched_.empty()) return;
    sample_lines_.push_back(row_line_);
    for (std::size_t i = 0; i < watched_.size(); ++i)
      watched_[i].push_back(splitter_.cells()[file_.watched_[i].cell]);
  }

  void check_guesses() const {
    for (std::size_t i = 0; i < watched_.size(); ++i) {
      const UsedColumn& use = file_.watched_[i];
      check_guess(use.column, watched_[i], dataset_.decimal(), [&](std::size_t sample) {
        return file_.place(block_.start, sample_lines_[sample]) + ": " + use.title;
      });
    }
  }

  const TextFile& file_;
  const Dataset& dataset_;
  const TextBlock& block_;
  std::string_view rest_;
  CellSplitter splitter_;
  std::size_t lines_taken_ = 0;
  // These two say where in the block the current row starts.
  std::size_t row_line_ = 0;
  std::size_t row_offset_ = 0;
  // These two have an entry for each sample.
  std::vector<TextColumn> watched_;
  std::vector<std::size_t> sample_lines_;
};

Piece TextFile::parse(const TextBlock& block) const { return BlockParser(*this, block).run(); }

}  // namespace hotrow::data
