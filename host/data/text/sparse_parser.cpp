#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "host/base/text.h"
#include "host/data/text/row_parser.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

class SparseParser final : public RowParser {
 public:
  SparseParser(const Schema& schema, Labels labels)
      : schema_(schema), labels_(labels), fields_(schema.fields().size()) {}

  bool is_sample(Cells cells) const override {
    return !cells.front().empty() && !cells.front().starts_with('#');
  }

  void parse(Cells cells, Sample& sample) const override {
    sample.numeric.clear();
    sample.keys.clear();
    sample.items.clear();
    const bool has_label = cells.front().find(':') == std::string_view::npos;
    std::size_t column = 0;
    try {
      sample.label = parse_label(schema_.label, has_label ? cells.front() : "", labels_);
      for (column = has_label ? 1 : 0; column < cells.size() && !cells[column].starts_with('#');
           ++column) {
        if (!is_query_id(cells[column])) sample.items.push_back(item_in(cells[column]));
      }
    } catch (const BadLine& fault) {
      throw BadLine(fmt::format("column {} {}", column + 1, fault.what()));
    }
  }

 private:
  BagItem item_in(std::string_view word) const {
    const bool has_field = schema_.format == Format::kLibffm;
    const std::size_t first = word.find(':');
    const std::size_t last = word.rfind(':');
    const std::size_t start = has_field ? first + 1 : 0;
    const auto field = has_field ? parse_number<std::uint32_t>(word.substr(0, first)) : 0U;
    const auto weight = static_cast<float>(decimal_in(word.substr(last + 1)).value_or(NAN));
    if (std::ranges::count(word, ':') != (has_field ? 2 : 1) || !field || last == start ||
        !std::isfinite(weight)) {
      throw BadLine(
          fmt::format("should be {}index:value, not {}", has_field ? "field:" : "", shown(word)));
    }
    if (*field >= fields_) {
      throw BadLine(
          fmt::format("has field {}, but the model's end at {}; train with --fields {} or more",
                      *field, fields_ - 1, *field + 1ULL));
    }
    return {key_of(word.substr(start, last - start)), *field, weight};
  }

  const Schema& schema_;
  Labels labels_;
  std::size_t fields_;
};

}  // namespace

std::unique_ptr<RowParser> make_sparse_parser(const Schema& schema, Labels labels) {
  return std::make_unique<SparseParser>(schema, labels);
}

}  // namespace hotrow::data
