#include "host/data/text/text_file.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/data/text/read_head.h"
#include "host/data/text/sparse_rows.h"

namespace hotrow::data {
namespace {

// Counting lines further into a file than this would hold up the message for too long.
constexpr std::uint64_t kMaxCountedBytes = std::uint64_t{1} << 30;

std::vector<std::string> names_of(const Schema& schema) {
  std::vector<std::string> names;
  for (const Column& column : schema.columns) {
    if (schema.has_names) names.emplace_back(untyped_name(column.name));
  }
  return names;
}

double mean_bytes(const FileHead& head) {
  std::size_t bytes = 0;
  for (const HeadRow& row : head.rows) {
    for (const std::string& cell : row.cells) bytes += cell.size() + head.separator.size();
  }
  return std::max(1.0, static_cast<double>(bytes) / static_cast<double>(head.rows.size()));
}

}  // namespace

TextFile::TextFile(Dataset dataset, Input input, LineReader& lines)
    : dataset_(std::move(dataset)), input_(std::move(input)) {
  const FileHead head = judge(lines);
  if (!has_data()) return;
  while (lines.number() < head.last_skipped) lines.next();
  const bool is_table = head.format == Format::kTable;
  splitter_ = {head.separator, is_table && dataset_.text.has_quotes.value_or(true)};
  separator_ = head.separator;
  width_ = head.width;
  ending_ = lines.ending();
  start_ = {lines.consumed(), lines.number() + 1};
  first_good_line_ = head.rows.front().line;
  bytes_per_row_ = mean_bytes(head);
  // Where quoted cells hold line breaks, only reading from the start shows where rows begin.
  const auto spans_lines = [](const HeadRow& row) { return row.last_line > row.line; };
  can_be_cut_ = lines.is_plain() && dataset_.text.has_quotes != true &&
                std::ranges::none_of(head.rows, spans_lines);
}

// A pipe's rows are answered as they come, so it is judged as soon as its lines make sense.
FileHead TextFile::judge(LineReader& lines) {
  const Schema& schema = dataset_.schema;
  Impatience impatience;
  for (std::string reason;;) {
    try {
      FileHead head = read_head(lines, dataset_.text, names_of(schema), schema.format, &impatience);
      if (!head.has_data && lines.has_paused()) continue;
      if (head.has_data || !input_.may_be_empty()) match(head);
      return head;
    } catch (const InvalidArgument& error) {
      if (!lines.has_paused()) throw;
      if (std::exchange(reason, error.what()).empty())
        log_info("waiting for more lines, since so far " + reason);
    }
  }
}

void TextFile::match(const FileHead& head) {
  require_rows(head, input_.name);
  ColumnMatch columns;
  try {
    require(dataset_.schema.format == head.format,
            "it is libsvm, libffm or Vowpal Wabbit, and the training data is a table; if it is one "
            "too, give its --separator");
    if (head.format == Format::kTable) {
      columns = match_columns(dataset_.schema, head, dataset_.labels);
      parser_ = make_table_parser(dataset_, head, columns);
    } else {
      parser_ = make_sparse_parser(dataset_);
    }
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(input_.name + ": " + error.what());
  }
  std::ranges::copy_if(columns.used, std::back_inserter(watched_),
                       [](const UsedColumn& use) { return !use.column.watched.empty(); });
  for (const HeadRow& title : head.titles) {
    const auto cells = std::span(title.cells).first(title.filled_width());
    notes_.push_back(fmt::format("{}:{}: passing over a title, {}", input_.name, title.line,
                                 shown(fmt::to_string(fmt::join(cells, " ")))));
  }
  for (const std::string& note : columns.notes) notes_.push_back(input_.name + ": " + note);
}

bool TextFile::is_whole_row(std::string_view line) const {
  return dataset_.schema.format != Format::kTable || splitter_.is_whole_row(line, width_);
}

std::string TextFile::place(const TextPosition& position, std::size_t lines) const {
  if (position.line) return fmt::format("{}:{}", input_.name, *position.line + lines);
  if (position.offset > kMaxCountedBytes)
    return fmt::format("{}, line {} from byte {}", input_.name, lines + 1, position.offset);
  ByteStream bytes = ByteStream::open(input_.path);
  std::uint64_t line = 1;
  while (bytes.consumed() < position.offset && bytes.read_more()) {
    const std::string_view part = bytes.unread().substr(0, position.offset - bytes.consumed());
    line += static_cast<std::uint64_t>(std::ranges::count(part, ending_));
    bytes.consume(part.size());
  }
  return place({position.offset, line}, lines);
}

}  // namespace hotrow::data
