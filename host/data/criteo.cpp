#include "host/data/criteo.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "host/core/parse.h"
#include "host/data/line_reader.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kColumns = 1 + kNumericFields + kCategoricalFields;
constexpr std::size_t kMaxShownBytes = 40;

// Safe for a terminal, whatever the file holds.
std::string shown(std::string_view text) {
  std::string safe;
  for (const char byte : text.substr(0, kMaxShownBytes)) {
    safe += byte >= ' ' && byte <= '~' ? std::string(1, byte)
                                       : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return "'" + safe + (text.size() > kMaxShownBytes ? "...'" : "'");
}

[[noreturn]] void reject(std::size_t column, const char* expected, std::string_view found) {
  throw InvalidArgument(
      fmt::format("column {} should be {}, not {}", column + 1, expected, shown(found)));
}

std::array<std::string_view, kColumns> split(std::string_view line, bool has_label) {
  std::array<std::string_view, kColumns> columns;
  std::size_t count = 0;
  for (std::size_t begin = 0, end = 0; end <= line.size(); ++end) {
    if (end != line.size() && line[end] != '\t') continue;
    if (count < kColumns) columns[count] = line.substr(begin, end - begin);
    ++count;
    begin = end + 1;
  }
  const std::size_t expected = kColumns - (has_label ? 0 : 1);
  if (count != expected) {
    throw InvalidArgument(fmt::format(
        "expected {} tab-separated columns ({}{} counts and {} ids) but found {} in {}", expected,
        has_label ? "a label, " : "", kNumericFields, kCategoricalFields, count, shown(line)));
  }
  return columns;
}

float parse_count(std::size_t column, std::string_view text) {
  if (text.empty()) return 0;
  const std::optional<std::int64_t> count = parse_number<std::int64_t>(text);
  if (!count) reject(column, "a whole number or empty", text);
  return std::log1p(static_cast<float>(std::max<std::int64_t>(*count, 0)));
}

Key parse_id(std::size_t column, std::string_view text) {
  if (text.empty()) return kMissingKey;
  const Key id = text.starts_with('-') ? -1 : parse_number<Key>(text, 16).value_or(-1);
  if (id < 0) reject(column, "a hexadecimal id below 2^63 or empty", text);
  return id;
}

float parse_label(std::string_view text, Labels labels) {
  if (text.empty() && labels == Labels::kOptional) return kNoLabel;
  if (text != "0" && text != "1") reject(0, "a label of 0 or 1", text);
  return text == "1" ? 1 : 0;
}

Sample parse_line(std::string_view line, bool has_label, Labels labels) {
  const auto columns = split(line, has_label);
  Sample sample{.label = has_label ? parse_label(columns[0], labels) : kNoLabel};
  std::size_t column = has_label ? 1 : 0;
  for (float& value : sample.numeric) {
    value = parse_count(column, columns[column]);
    ++column;
  }
  for (Key& key : sample.keys) {
    key = parse_id(column, columns[column]);
    ++column;
  }
  return sample;
}

std::size_t count_columns(std::string_view line) {
  return 1 + static_cast<std::size_t>(std::ranges::count(line, '\t'));
}

class CriteoFiles final : public SampleSource {
 public:
  CriteoFiles(std::vector<std::string> paths, Labels labels)
      : paths_(std::move(paths)), labels_(labels) {}

  bool next(Sample& sample) override {
    const std::optional<std::string_view> line = next_line();
    if (!line) return false;
    try {
      sample = parse_line(*line, has_label_, labels_);
      return true;
    } catch (const InvalidArgument& error) {
      throw reader_->error(error.what());
    }
  }

  void skip(std::uint64_t count) override {
    while (count != 0 && next_line()) --count;
  }

 private:
  // With no label, a row may have all of its fields empty.
  bool is_blank(std::string_view line) const {
    return line.find_first_not_of(" \t") == std::string_view::npos &&
           (labels_ == Labels::kRequired || count_columns(line) < kColumns - 1);
  }

  std::optional<std::string_view> next_line() {
    bool is_first = false;
    while (reader_ != nullptr || next_path_ < paths_.size()) {
      if (reader_ == nullptr) {
        reader_ = std::make_unique<LineReader>(paths_[next_path_++]);
        is_first = true;
      }
      const std::optional<std::string_view> line = reader_->next();
      if (!line) reader_.reset();
      if (!line || is_blank(*line)) continue;
      if (is_first)
        has_label_ = labels_ == Labels::kRequired || count_columns(*line) != kColumns - 1;
      return line;
    }
    return std::nullopt;
  }

  std::vector<std::string> paths_;
  Labels labels_;
  std::size_t next_path_ = 0;
  std::unique_ptr<LineReader> reader_;
  bool has_label_ = true;  // as its file's first row has
};

}  // namespace

Sample parse_criteo_line(std::string_view line) {
  return parse_line(line, true, Labels::kRequired);
}

std::unique_ptr<SampleSource> read_criteo(std::vector<std::string> paths, Labels labels) {
  return std::make_unique<CriteoFiles>(std::move(paths), labels);
}

void check_criteo_files(const std::vector<std::string>& paths, Labels labels) {
  for (const std::string& path : paths) {
    Sample first;
    if (!CriteoFiles({path}, labels).next(first)) throw InvalidArgument(path + " holds no samples");
  }
}

}  // namespace hotrow::data
