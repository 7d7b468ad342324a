#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "host/base/text.h"
#include "host/data/text/column_evidence.h"
#include "host/data/text/column_match.h"
#include "host/data/text/totals.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

class TableParser final : public RowParser {
 public:
  TableParser(const Schema& schema, const FileHead& head, Decimal mark, Labels labels)
      : schema_(schema),
        mark_(mark),
        labels_(labels),
        width_(head.width),
        header_(head.header.cells) {
    const ColumnMatch match = match_columns(schema, head, labels);
    const std::vector<Column> numbers = schema.numbers();
    const std::vector<Column> fields = schema.fields();
    numbers_ = numbers.size();
    keys_ = fields.size() - schema.bag_count();
    for (std::size_t i = 0; i < match.size(); ++i) {
      const Column& column = schema.columns[i];
      const std::optional<std::size_t> cell = match[i];
      if (!cell) continue;
      end_ = std::max(end_, *cell + 1);
      if (column.role == Role::kIgnored) continue;
      const bool is_number = column.role == Role::kNumber || column.role == Role::kCount;
      const std::vector<Column>& kind = is_number ? numbers : fields;
      const auto place = static_cast<std::size_t>(std::ranges::find(kind, column) - kind.begin());
      const std::string name = schema.has_names ? column.name : "";
      uses_.push_back(
          {*cell, column.role, column.is_bag() ? place - keys_ : place, column_title(*cell, name)});
      if (is_number) require_clear_point(head, uses_.back());
    }
    end_ = std::max(end_, head.filled_width());
    totals_ = TotalsFinder(head, layout_of_totals());
    notes_ = describe_match(schema, head, match);
  }

  bool is_sample(Cells cells) const override {
    if (std::ranges::equal(cells, header_, equal_but_for_case)) return false;
    // With no label, a row may have all of its cells empty.
    return !std::ranges::all_of(cells, &std::string_view::empty) ||
           (cells.size() == width_ && width_ > 1 &&
            std::ranges::count(uses_, Role::kLabel, &UsedCell::role) == 0);
  }

  void parse(Cells cells, Sample& sample) const override {
    check_shape(cells);
    sample.label = kNoLabel;
    sample.numeric.resize(numbers_);
    sample.keys.resize(keys_);
    sample.items.clear();
    for (const UsedCell& use : uses_) {
      try {
        read(use, cells[use.cell], sample);
      } catch (const BadLine& fault) {
        throw BadLine(use.title + " " + fault.what());
      }
    }
  }

  std::vector<std::string> notes() const override { return notes_; }

 private:
  struct UsedCell {
    std::size_t cell;
    Role role;
    // The position among the sample's numbers, keys or bags.
    std::size_t place;
    std::string title;
  };

  void require_clear_point(const FileHead& head, const UsedCell& use) const {
    const auto example = ColumnEvidence(head, use.cell, mark_, '|').may_be_thousands;
    if (!example) return;
    throw InvalidArgument(fmt::format(
        "{} has {} on line {}, which may be a fraction or thousands; give --decimal point or comma",
        use.title, shown(example->text), example->line));
  }

  TotalsFinder::Layout layout_of_totals() const {
    // A first column that the model does not read may be an index.
    const bool reads_first = std::ranges::count(uses_, 0U, &UsedCell::cell) != 0;
    TotalsFinder::Layout layout{.leading = reads_first ? 1U : 2U, .mark = mark_};
    for (const UsedCell& use : uses_) {
      if (use.role >= Role::kId) layout.ids.push_back(use.cell);
      if (use.role == Role::kLabel && schema_.label.threshold) layout.label = use.cell;
    }
    return layout;
  }

  void check_shape(Cells cells) const {
    if (cells.size() != width_) {
      throw BadLine(fmt::format("the line has {} column{} where others have {}, and starts with {}",
                                cells.size(), cells.size() == 1 ? "" : "s", width_,
                                shown(cells.front())));
    }
    if (const std::optional<std::size_t> cell = totals_.find(cells)) {
      throw BadLine(fmt::format("column {} has {}, and the line looks like a row of totals",
                                *cell + 1, shown(cells[*cell])));
    }
    for (std::size_t cell = end_; cell < width_; ++cell) {
      if (cells[cell].empty()) continue;
      throw BadLine(
          fmt::format("column {0} has {1}, but no name and no value in the first rows; give it to "
                      "--categorical, --numeric or --ignore",
                      cell + 1, shown(cells[cell])));
    }
  }

  void read(const UsedCell& use, std::string_view text, Sample& sample) const {
    switch (use.role) {
      case Role::kLabel:
        sample.label = parse_label(schema_.label, text, labels_, mark_);
        break;
      case Role::kCount:
        sample.numeric[use.place] = std::log1p(std::max(0.F, number_in(text)));
        break;
      case Role::kNumber: {
        const float number = number_in(text);
        sample.numeric[use.place] = std::copysign(std::log1p(std::abs(number)), number);
        break;
      }
      case Role::kId:
        sample.keys[use.place] = key_of(text);
        break;
      case Role::kHexId:
        sample.keys[use.place] = hex_key_of(text);
        break;
      default:
        read_bag(static_cast<std::uint32_t>(use.place), text, sample);
    }
  }

  float number_in(std::string_view text) const {
    if (text.empty()) return 0;
    const auto number = static_cast<float>(decimal_in(text, mark_).value_or(NAN));
    if (std::isfinite(number)) return number;
    if (means_missing(text)) return 0;
    const std::string advice = decimal_advice(text);
    throw BadLine(fmt::format("should be a finite number or empty, not {}{}", shown(text),
                              advice.empty() ? "; --categorical takes a column as ids" : advice));
  }

  void read_bag(std::uint32_t bag, std::string_view text, Sample& sample) const {
    while (!text.empty()) {
      const std::size_t end = std::min(text.size(), text.find(schema_.multi_separator));
      if (const std::string_view id = trimmed(text.substr(0, end)); !id.empty())
        sample.items.push_back({key_of(id), bag});
      text.remove_prefix(std::min(text.size(), end + 1));
    }
  }

  const Schema& schema_;
  Decimal mark_;
  Labels labels_;
  std::size_t width_;
  std::vector<std::string> header_;
  TotalsFinder totals_;
  std::vector<UsedCell> uses_;
  std::size_t numbers_ = 0;
  std::size_t keys_ = 0;
  // The cells from here on must be empty.
  std::size_t end_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace

std::unique_ptr<RowParser> make_table_parser(const Schema& schema, const FileHead& head,
                                             Decimal mark, Labels labels) {
  return std::make_unique<TableParser>(schema, head, mark, labels);
}

float parse_label(const LabelRule& rule, std::string_view text, Labels labels, Decimal mark) {
  if (const std::optional<float> label = rule.apply(text, mark)) return *label;
  if (labels == Labels::kOptional && means_missing(text)) return kNoLabel;
  if (rule.threshold) throw BadLine("should be a label that is a number, not " + shown(text));
  throw BadLine(
      printable(fmt::format("should be a label of {} or {}, not ", fmt::join(rule.negatives, ", "),
                            fmt::join(rule.positives, ", "))) +
      shown(text) + (means_missing(text) ? "" : "; --positive and --negative name others"));
}

}  // namespace hotrow::data
