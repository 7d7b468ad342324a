#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "host/base/text.h"
#include "host/data/text/sparse_rows.h"

namespace hotrow::data {
namespace {

bool is_not_a_comment(Cells cells) {
  return !cells.front().empty() && !cells.front().starts_with('#');
}

// Reads libsvm and libffm.
class IndexedParser final : public RowParser {
 public:
  explicit IndexedParser(const Dataset& dataset)
      : dataset_(dataset), fields_(dataset.schema.shape().bags) {}

  bool is_sample(Cells cells) const override { return is_not_a_comment(cells); }

  void parse(Cells cells, Sample& sample) const override {
    sample.items.clear();
    const bool has_label = cells.front().find(':') == std::string_view::npos;
    std::size_t column = 0;
    try {
      sample.targets.front() = parse_label(dataset_.schema.labels.front(),
                                           has_label ? cells.front() : "", dataset_.labels);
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
    const bool has_field = dataset_.schema.format == Format::kLibffm;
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

  const Dataset& dataset_;
  std::size_t fields_;
};

// Reads Vowpal Wabbit's "label importance tag|namespace:scale feature:value ...", in which all but
// the bars and the features' names may be left out.
class NamespaceParser final : public RowParser {
 public:
  explicit NamespaceParser(const Dataset& dataset) : dataset_(dataset) {
    for (const Column& field : dataset.schema.fields())
      bags_.emplace(field.name, static_cast<std::uint32_t>(bags_.size()));
  }

  bool is_sample(Cells cells) const override { return is_not_a_comment(cells); }

  void parse(Cells cells, Sample& sample) const override {
    sample.items.clear();
    std::fill(sample.targets.begin() + 1, sample.targets.end(), 1.F);
    std::string_view label;
    std::optional<BagItem> current;  // Its bag and weight are those of the namespace.
    std::size_t column = 0;
    try {
      for (; column < cells.size(); ++column) {
        std::string_view rest = cells[column];
        const std::size_t bar = rest.find('|');
        const std::string_view word = rest.substr(0, bar);
        if (current && !word.empty()) {
          const auto [key, weight] = parse_weighted_id(word);
          sample.items.push_back({key, current->bag, weight * current->weight});
          if (!std::isfinite(sample.items.back().weight)) throw BadLine("has too large a value");
        } else if (column == 0 && decimal_in(word)) {
          label = word;
        } else if (bar == std::string_view::npos && !word.starts_with('\'')) {
          read_importance(column, word, sample);
        }
        if (bar != std::string_view::npos) current = namespace_in(rest.substr(rest.rfind('|') + 1));
      }
      column = 0;
      if (!current) throw BadLine("starts a line that has no '|'");
      sample.targets.front() = parse_label(dataset_.schema.labels.front(), label, dataset_.labels);
    } catch (const BadLine& fault) {
      throw BadLine(fmt::format("column {} {}", column + 1, fault.what()));
    }
  }

 private:
  // The second word weighs the sample's loss, and a third would be added to its logit.
  void read_importance(std::size_t column, std::string_view word, Sample& sample) const {
    const std::optional<double> number = decimal_in(word);
    if (!number) return;
    if (column != 1) {
      if (*number != 0) throw BadLine("has an offset, which hotrow does not apply: " + shown(word));
    } else if (sample.targets.size() > 1) {
      sample.targets.back() = parse_weight(word, dataset_.labels);
    } else if (*number != 1 && dataset_.labels == Labels::kRequired) {
      throw BadLine(
          fmt::format("has an importance, {}; --weight importance applies those", shown(word)));
    }
  }

  BagItem namespace_in(std::string_view word) const {
    const std::size_t colon = word.find(':');
    const std::string_view name = word.substr(0, colon);
    auto bag = bags_.find(name);
    if (bag == bags_.end()) bag = bags_.find(field_of_namespace(name));
    if (bag == bags_.end()) {
      throw BadLine(fmt::format(
          "has the namespace {}, which the first rows of training lacked; train with --weighted {}",
          shown(name), printable(field_of_namespace(name))));
    }
    const std::optional<double> scale =
        colon == std::string_view::npos ? 1 : decimal_in(word.substr(colon + 1));
    if (!scale) throw BadLine("should be namespace:scale, not " + shown(word));
    return {0, bag->second, static_cast<float>(*scale)};
  }

  const Dataset& dataset_;
  std::map<std::string, std::uint32_t, std::less<>> bags_;
};

}  // namespace

std::unique_ptr<RowParser> make_sparse_parser(const Dataset& dataset) {
  if (dataset.schema.format == Format::kVowpalWabbit)
    return std::make_unique<NamespaceParser>(dataset);
  return std::make_unique<IndexedParser>(dataset);
}

}  // namespace hotrow::data
