#include "host/data/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/data/text/cell_splitter.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

constexpr std::uint64_t kLoggedLines = 10;

std::vector<std::string> names_of(const Schema& schema) {
  std::vector<std::string> names;
  for (const Column& column : schema.columns) {
    if (schema.has_names) names.push_back(column.name);
  }
  return names;
}

class FileSamples {
 public:
  FileSamples(const Dataset& dataset, const Input& input, Labels labels, bool logs_notes)
      : dataset_(dataset), labels_(labels), lines_(input, dataset.text.encoding) {
    const Schema& schema = dataset.schema;
    const FileHead head = read_head(lines_, dataset.text, names_of(schema), schema.format);
    if (!head.has_data && input.may_be_empty) return;
    require_rows(head, input.name);
    const Decimal mark =
        dataset.text.decimal == Decimal::kUnstated ? schema.decimal : dataset.text.decimal;
    const bool is_table = schema.format == Format::kTable;
    splitter_ = {head.separator, is_table && dataset.text.has_quotes.value_or(true)};
    separator_ = head.separator;
    width_ = head.width;
    first_good_line_ = head.rows.front().line;
    try {
      require(is_table == (head.format == Format::kTable),
              "it is libsvm or libffm, and the training data is a table");
      parser_ = is_table ? make_table_parser(schema, head, mark, labels)
                         : make_sparse_parser(schema, labels);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(input.name + ": " + error.what());
    }
    if (logs_notes) log_notes(head);
  }

  // If `sample` is null the row is not parsed, so a bad row may pass as a good one.
  bool next(Sample* sample) {
    while (parser_ != nullptr) {
      try {
        if (!split_row()) return false;
        if (!parser_->is_sample(splitter_.cells())) continue;
        if (sample != nullptr) parser_->parse(splitter_.cells(), *sample);
        return true;
      } catch (const BadLine& fault) {
        skip_or_throw(fault);
        if (labels_ == Labels::kRequired) continue;
        if (sample != nullptr) *sample = skipped_sample();
        return true;
      }
    }
    return false;
  }

 private:
  void log_notes(const FileHead& head) const {
    for (const HeadRow& title : head.titles) {
      const auto cells = std::span(title.cells).first(title.filled_width());
      log_info(fmt::format("{}:{}: passing over a title, {}", lines_.name(), title.line,
                           shown(fmt::to_string(fmt::join(cells, " ")))));
    }
    for (const std::string& note : parser_->notes()) log_info(lines_.name() + ": " + note);
  }

  bool is_a_whole_row(std::string_view line) const {
    return width_ > 1 &&
           static_cast<std::size_t>(std::ranges::count(line, separator_)) + 1 == width_;
  }

  bool split_row() {
    std::optional<std::string_view> line = lines_.next();
    if (!line) return false;
    row_line_ = lines_.number();
    if (splitter_.add_line(*line)) return true;

    // The errors below are never skipped, since a stray quote takes good rows with it.
    const bool may_be_stray = !dataset_.text.has_quotes && is_a_whole_row(*line);
    std::size_t bytes = line->size();
    do {
      line = lines_.next();
      bytes += line.value_or("").size() + 1;
      if (!line || bytes > kMaxLineBytes) {
        throw lines_.error(row_line_,
                           "a quote is not closed; if quotes are just text here, give --quotes no");
      }
      if (may_be_stray && is_a_whole_row(*line)) {
        throw lines_.error(row_line_,
                           "a quote runs on over what look like rows; say whether it is meant to "
                           "with --quotes yes or no");
      }
    } while (!splitter_.add_line(*line));
    return true;
  }

  void skip_or_throw(const BadLine& fault) {
    const std::string problem = fault.what();
    if (lines_.number() != row_line_) {
      throw lines_.error(row_line_, fmt::format("a quote runs on to line {}, and then {}",
                                                lines_.number(), problem));
    }
    if (!dataset_.text.skips_bad_lines) {
      const char* const also = row_line_ < first_good_line_ ? ", and --skip-lines N a title" : "";
      throw lines_.error(row_line_,
                         fmt::format("{}; --skip-bad-lines skips such lines{}", problem, also));
    }
    dataset_.skipped->note(lines_.name(), ++bad_lines_, lines_.error(row_line_, problem).what());
  }

  Sample skipped_sample() const {
    const Schema& schema = dataset_.schema;
    return {kSkippedLine, std::vector<float>(schema.numbers().size()),
            std::vector<Key>(schema.fields().size() - schema.bag_count())};
  }

  const Dataset& dataset_;
  Labels labels_;
  LineReader lines_;
  CellSplitter splitter_{',', true};
  char separator_ = ',';
  std::size_t width_ = 0;
  std::uint64_t first_good_line_ = 0;
  // The parser is null if the input has no data.
  std::unique_ptr<RowParser> parser_;
  std::uint64_t row_line_ = 0;
  std::uint64_t bad_lines_ = 0;
};

class InputSamples final : public SampleSource {
 public:
  InputSamples(Dataset dataset, std::vector<Input> inputs, Labels labels)
      : dataset_(std::move(dataset)), inputs_(std::move(inputs)), labels_(labels) {}

  bool next(Sample& sample) override { return advance(&sample); }

  void skip(std::uint64_t count) override {
    // Only parsing a line tells whether it is one that is skipped.
    if (dataset_.text.skips_bad_lines) return SampleSource::skip(count);
    while (count != 0 && advance(nullptr)) --count;
  }

  std::uint32_t bag_count() const override { return dataset_.schema.bag_count(); }

 private:
  bool advance(Sample* sample) {
    while (file_ == nullptr || !file_->next(sample)) {
      file_.reset();
      if (next_input_ == inputs_.size()) return false;
      const Input& input = inputs_[next_input_++];
      file_ = std::make_unique<FileSamples>(dataset_, input, labels_, input.is_pipe());
    }
    return true;
  }

  Dataset dataset_;
  std::vector<Input> inputs_;
  Labels labels_;
  std::size_t next_input_ = 0;
  std::unique_ptr<FileSamples> file_;
};

}  // namespace

void SkippedLines::note(const std::string& file, std::uint64_t nth, const std::string& fault) {
  const Lock lock(mutex_);
  std::uint64_t& known = by_file_[file];
  if (nth <= known) return;
  known = nth;
  if (++count_ > kLoggedLines || !logs_) return;
  log_warning("skipping " + fault + (count_ == kLoggedLines ? "; any more are only counted" : ""));
}

std::uint64_t SkippedLines::count(const std::vector<Input>& inputs) const {
  const Lock lock(mutex_);
  std::uint64_t total = 0;
  for (const Input& input : inputs)
    total += by_file_.contains(input.name) ? by_file_.at(input.name) : 0;
  return total;
}

std::unique_ptr<SampleSource> Dataset::read(std::vector<Input> inputs, Labels labels) const {
  return std::make_unique<InputSamples>(*this, std::move(inputs), labels);
}

void Dataset::check(const std::vector<Input>& inputs, Labels labels) const {
  bool has_samples = inputs.empty();
  for (const Input& input : inputs) {
    Sample first;
    const bool has_one = input.is_pipe() || FileSamples(*this, input, labels, true).next(&first);
    require(has_one || input.may_be_empty, "{} holds no samples", input.name);
    has_samples |= has_one;
  }
  require(has_samples, "{} and the files beside it hold no samples",
          inputs.empty() ? "" : inputs.front().name);
}

}  // namespace hotrow::data
