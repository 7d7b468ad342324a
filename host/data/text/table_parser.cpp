#include <fmt/format.h>

#include <algorithm>

#include "host/base/text.h"
#include "host/data/text/totals.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

class TableParser final : public RowParser {
 public:
  TableParser(const Dataset& dataset, const FileHead& head, const ColumnMatch& match)
      : rules_(dataset.schema.labels),
        mark_(dataset.decimal()),
        labels_(dataset.labels),
        width_(head.width),
        header_(head.header.cells),
        uses_(match.used),
        end_(std::max(match.end, head.filled_width())) {
    for (const UsedColumn& use : uses_) {
      has_label_ |= use.column.role == Role::kLabel;
      if (use.column.is_number() || use.column.role == Role::kWeight ||
          (use.column.role == Role::kLabel && rules_[use.place].amount))
        require_clear_point(head, use);
    }
    totals_ = TotalsFinder(head, layout_of_totals());
  }

  bool is_sample(Cells cells) const override {
    if (std::ranges::equal(cells, header_, equal_but_for_case)) return false;
    // With no label, a row may have all of its cells empty.
    return !std::ranges::all_of(cells, &std::string_view::empty) ||
           (cells.size() == width_ && width_ > 1 && !has_label_);
  }

  void parse(Cells cells, Sample& sample) const override {
    check_shape(cells);
    std::ranges::fill(sample.targets, kNoLabel);
    sample.items.clear();
    for (const UsedColumn& use : uses_) {
      try {
        read(use, cells[use.cell], sample);
      } catch (const BadLine& fault) {
        throw BadLine(use.title + " " + fault.what());
      }
    }
  }

 private:
  void require_clear_point(const FileHead& head, const UsedColumn& use) const {
    const auto row = ColumnEvidence(head.cells_of(use.cell), mark_).may_be_thousands;
    if (!row) return;
    throw InvalidArgument(fmt::format(
        "{} has {} on line {}, which may be a fraction or thousands; give --decimal point or comma",
        use.title, shown(head.rows[*row].cells[use.cell]), head.rows[*row].line));
  }

  TotalsFinder::Layout layout_of_totals() const {
    // A first column that the model does not read may be an index.
    const bool reads_first = std::ranges::count(uses_, 0U, &UsedColumn::cell) != 0;
    TotalsFinder::Layout layout{.leading = reads_first ? 1U : 2U, .mark = mark_};
    for (const UsedColumn& use : uses_) {
      if (use.column.role >= Role::kId) layout.ids.push_back(use.cell);
      if (use.column.role == Role::kLabel &&
          (rules_[use.place].threshold || rules_[use.place].amount))
        layout.label = use.cell;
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

  void read(const UsedColumn& use, std::string_view text, Sample& sample) const {
    const Column& column = use.column;
    switch (column.role) {
      case Role::kLabel:
        sample.targets[use.place] = parse_label(rules_[use.place], text, labels_, mark_);
        break;
      case Role::kWeight:
        sample.targets[use.place] = parse_weight(text, labels_, mark_);
        break;
      case Role::kCount:
      case Role::kNumber:
        sample.numeric[use.place] = parse_cell_number(text, column.role, mark_);
        break;
      case Role::kVector:
        parse_vector(text, column.list, mark_,
                     std::span(sample.numeric).subspan(use.place, column.width));
        break;
      case Role::kId:
        sample.keys[use.place] = parse_id(text, column);
        break;
      case Role::kHexId:
        sample.keys[use.place] = hex_key_of(text);
        break;
      default:
        parse_bag(text, column, [&](Key key, float weight) {
          sample.items.push_back({key, static_cast<std::uint32_t>(use.place), weight});
        });
    }
  }

  const std::vector<LabelRule>& rules_;
  Decimal mark_;
  Labels labels_;
  std::size_t width_;
  std::vector<std::string> header_;
  std::vector<UsedColumn> uses_;
  // The cells from here on must be empty.
  std::size_t end_;
  bool has_label_ = false;
  TotalsFinder totals_;
};

}  // namespace

std::unique_ptr<RowParser> make_table_parser(const Dataset& dataset, const FileHead& head,
                                             const ColumnMatch& match) {
  return std::make_unique<TableParser>(dataset, head, match);
}

}  // namespace hotrow::data
