#include "host/data/schema.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// These names are in the order of their enums, and checkpoints hold them.
constexpr auto kFormatNames =
    std::to_array<std::string_view>({"table", "libsvm", "libffm", "vowpal-wabbit"});
constexpr auto kDecimalNames = std::to_array<std::string_view>({"auto", "point", "comma"});
constexpr auto kTrueNames = std::to_array<std::string_view>({"true", "True", "TRUE"});
constexpr auto kRoleNames =
    std::to_array<std::string_view>({"ignored", "label", "numeric", "count", "vector",
                                     "categorical", "hexadecimal", "multi-valued", "weighted"});

template <class Value, std::size_t Count>
Value value_named(const std::array<std::string_view, Count>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "the schema has an unknown word, {}", shown(name));
  return static_cast<Value>(found - names.begin());
}

std::vector<Column> in_model_order(std::vector<Column> columns, Role first, Role last) {
  std::erase_if(columns, [&](const Column& each) { return each.role < first || each.role > last; });
  std::ranges::sort(columns, [](const Column& a, const Column& b) {
    return a.is_bag() != b.is_bag() ? b.is_bag() : in_natural_order(a.name, b.name);
  });
  return columns;
}

}  // namespace

std::optional<float> LabelRule::apply(std::string_view text, Decimal mark) const {
  if (threshold) {
    const std::optional<double> value = decimal_in(text, mark);
    return value ? std::optional(*value >= *threshold ? 1.F : 0.F) : std::nullopt;
  }
  const auto among = [](const auto& values, std::string_view value) {
    return std::ranges::find(values, value) != values.end();
  };
  if (among(positives, text)) return 1;
  if (among(negatives, text)) return 0;
  const std::string canonical = canonical_label(text);
  if (among(positives, canonical)) return 1;
  if (among(negatives, canonical) || (among(negatives, "*") && !means_missing(text))) return 0;
  return std::nullopt;
}

std::vector<Column> Schema::numbers() const {
  return in_model_order(columns, Role::kNumber, Role::kVector);
}

std::vector<Column> Schema::fields() const {
  return in_model_order(columns, Role::kId, Role::kWeightedIds);
}

SampleShape Schema::shape() const {
  SampleShape shape;
  for (const Column& column : columns) {
    if (column.is_number()) shape.numbers += column.width;
    if (column.role >= Role::kId) ++(column.is_bag() ? shape.bags : shape.ids);
  }
  return shape;
}

std::string Schema::describe_features() const {
  std::vector<std::string> groups;
  for (auto role = static_cast<std::size_t>(Role::kNumber); role < kRoleNames.size(); ++role) {
    std::map<std::string, std::vector<std::string>> names_by_form;
    for (const Column& column : in_model_order(columns, Role(role), Role(role))) {
      std::string form;
      if (column.role == Role::kVector) form = fmt::format(" of {}", column.width);
      if (column.is_bag() && format == Format::kTable)
        form = " by " + shown({&column.list.separator, 1});
      names_by_form[form].push_back(printable(column.name));
    }
    for (const auto& [form, names] : names_by_form)
      groups.push_back(fmt::format("{}{}: {}", kRoleNames[role], form, fmt::join(names, ", ")));
  }
  return fmt::to_string(fmt::join(groups, "; "));
}

std::string Schema::describe_label() const {
  const auto column = std::ranges::find(columns, Role::kLabel, &Column::role);
  const std::string rule = label.threshold ? fmt::format("{} or more", *label.threshold)
                                           : fmt::to_string(fmt::join(label.positives, " or "));
  return printable(fmt::format("{} is {}", column == columns.end() ? "" : column->name, rule));
}

void Schema::validate() const {
  const std::size_t count = fields().size();
  require(count != 0,
          "no column holds ids, so there is nothing to embed: name some with --categorical");
  require(count <= kMaxFields, "{} columns hold ids, and the limit is {}: --ignore some", count,
          kMaxFields);
  require(columns.size() <= kMaxColumns, "there are more than {} columns", kMaxColumns);
  require(std::ranges::count(columns, Role::kLabel, &Column::role) == 1,
          "exactly one column must be the label");
  std::set<std::string> names;
  for (const Column& column : columns) {
    require(names.insert(column.name).second, "two columns are named {}", shown(column.name));
    require(format == Format::kTable || column.role == Role::kLabel ||
                column.role == Role::kWeightedIds,
            "column {} does not suit the format", shown(column.name));
    require(column.role == Role::kVector ? column.width != 0 : column.width == 1,
            "column {} cannot have {} numbers", shown(column.name), column.width);
  }
  require(shape().numbers <= kMaxNumbers,
          "a row has {} numbers, and the limit is {}: --ignore some", shape().numbers, kMaxNumbers);
}

Schema criteo_schema() {
  Schema schema{.columns = {{"label", Role::kLabel}}};
  for (std::uint32_t i = 1; i <= kCriteoCounts; ++i)
    schema.columns.push_back({fmt::format("I{}", i), Role::kCount});
  for (std::uint32_t i = 1; i <= kCriteoIds; ++i)
    schema.columns.push_back({fmt::format("C{}", i), Role::kHexId});
  return schema;
}

std::string to_json(const Schema& schema) {
  using Json = nlohmann::ordered_json;
  Json columns = Json::array();
  for (const Column& column : schema.columns) {
    Json& entry = columns.emplace_back(
        Json{{"name", column.name}, {"role", kRoleNames[static_cast<std::size_t>(column.role)]}});
    if (column.is_list()) {
      entry["separator"] = std::string(1, column.list.separator);
      entry["brackets"] = column.list.reads_brackets;
    }
    if (column.role == Role::kVector) entry["width"] = column.width;
    if (column.booleans) entry["true"] = spelled(true, *column.booleans);
    if (!column.watched.empty()) entry["watched"] = column.watched;
  }
  const LabelRule& label = schema.label;
  return Json{{"format", kFormatNames[static_cast<std::size_t>(schema.format)]},
              {"columns", columns},
              {"has_names", schema.has_names},
              {"positives", label.positives},
              {"negatives", label.negatives},
              {"threshold", label.threshold ? Json(*label.threshold) : Json()},
              {"decimal", kDecimalNames[static_cast<std::size_t>(schema.decimal)]}}
      .dump();
}

Schema schema_from_json(const std::string& text) {
  require_shallow_json(text);
  try {
    const auto json = nlohmann::ordered_json::parse(text);
    Schema schema{.format = value_named<Format>(kFormatNames, json.at("format")),
                  .has_names = json.at("has_names")};
    // Format 1 has one separator for all lists.
    const std::string separator = json.value("multi_separator", "|");
    for (const auto& entry : json.at("columns")) {
      Column column{entry.at("name"), value_named<Role>(kRoleNames, entry.at("role"))};
      if (column.is_list())
        column.list = {entry.value("separator", separator)[0], entry.value("brackets", false)};
      column.width = entry.value("width", 1U);
      column.watched = entry.value("watched", "");
      if (entry.contains("true"))
        column.booleans = value_named<Spelling>(kTrueNames, entry["true"]);
      schema.columns.push_back(std::move(column));
    }
    json.at("positives").get_to(schema.label.positives);
    json.at("negatives").get_to(schema.label.negatives);
    if (!json.at("threshold").is_null())
      schema.label.threshold = json.at("threshold").get<double>();
    schema.decimal = value_named<Decimal>(kDecimalNames, json.at("decimal"));
    schema.validate();
    return schema;
  } catch (const nlohmann::json::exception& error) {
    throw InvalidArgument(fmt::format("the schema is malformed: {}", printable(error.what())));
  }
}

}  // namespace hotrow::data
