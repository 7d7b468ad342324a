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

std::array<std::string_view, kColumns> split(std::string_view line) {
  std::array<std::string_view, kColumns> columns;
  std::size_t count = 0;
  for (std::size_t begin = 0, end = 0; end <= line.size(); ++end) {
    if (end != line.size() && line[end] != '\t') continue;
    if (count < kColumns) columns[count] = line.substr(begin, end - begin);
    ++count;
    begin = end + 1;
  }
  if (count != kColumns) {
    throw InvalidArgument(fmt::format(
        "expected {} tab-separated columns (a label, {} counts and {} ids) but found {} in {}",
        kColumns, kNumericFields, kCategoricalFields, count, shown(line)));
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

class CriteoFiles final : public SampleSource {
 public:
  explicit CriteoFiles(std::vector<std::string> paths) : paths_(std::move(paths)) {}

  bool next(Sample& sample) override {
    while (reader_ != nullptr || next_path_ < paths_.size()) {
      if (reader_ == nullptr) reader_ = std::make_unique<LineReader>(paths_[next_path_++]);
      const std::optional<std::string_view> line = reader_->next();
      if (!line) reader_.reset();
      if (!line || line->find_first_not_of(" \t") == std::string_view::npos) continue;
      try {
        sample = parse_criteo_line(*line);
        return true;
      } catch (const InvalidArgument& error) {
        throw reader_->error(error.what());
      }
    }
    return false;
  }

 private:
  std::vector<std::string> paths_;
  std::size_t next_path_ = 0;
  std::unique_ptr<LineReader> reader_;
};

}  // namespace

Sample parse_criteo_line(std::string_view line) {
  const auto columns = split(line);
  if (columns[0] != "0" && columns[0] != "1") reject(0, "a label of 0 or 1", columns[0]);
  Sample sample{.label = columns[0] == "1" ? 1.F : 0.F};
  std::size_t column = 1;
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

std::unique_ptr<SampleSource> read_criteo(std::vector<std::string> paths) {
  return std::make_unique<CriteoFiles>(std::move(paths));
}

void check_criteo_files(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    Sample first;
    if (!CriteoFiles({path}).next(first)) throw InvalidArgument(path + " holds no samples");
  }
}

}  // namespace hotrow::data
