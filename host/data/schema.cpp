#include "host/data/schema.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// These names are in the order of their enums, and checkpoints hold them.
constexpr std::array<std::string_view, 3> kFormatNames{"table", "libsvm", "libffm"};
constexpr std::array<std::string_view, 3> kDecimalNames{"auto", "point", "comma"};
constexpr std::array<std::string_view, 8> kRoleNames{"ignored",      "label",       "numeric",
                                                     "count",        "categorical", "hexadecimal",
                                                     "multi-valued", "weighted"};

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
  return in_model_order(columns, Role::kNumber, Role::kCount);
}

std::vector<Column> Schema::fields() const {
  return in_model_order(columns, Role::kId, Role::kWeightedIds);
}

std::uint32_t Schema::bag_count() const {
  return static_cast<std::uint32_t>(std::ranges::count_if(columns, &Column::is_bag));
}

std::string Schema::describe_features() const {
  std::vector<std::string> groups;
  for (auto role = static_cast<std::size_t>(Role::kNumber); role < kRoleNames.size(); ++role) {
    std::vector<std::string> names;
    for (const Column& column : in_model_order(columns, Role(role), Role(role)))
      names.push_back(printable(column.name));
    if (names.empty()) continue;
    const std::string how = Role(role) == Role::kIds ? " by " + shown({&multi_separator, 1}) : "";
    groups.push_back(fmt::format("{}{}: {}", kRoleNames[role], how, fmt::join(names, ", ")));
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
    require(column.role == Role::kLabel ||
                (column.role == Role::kWeightedIds) == (format != Format::kTable),
            "column {} does not suit the format", shown(column.name));
  }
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
  for (const auto& [name, role] : schema.columns)
    columns.push_back({{"name", name}, {"role", kRoleNames[static_cast<std::size_t>(role)]}});
  const LabelRule& label = schema.label;
  return Json{{"format", kFormatNames[static_cast<std::size_t>(schema.format)]},
              {"columns", columns},
              {"has_names", schema.has_names},
              {"positives", label.positives},
              {"negatives", label.negatives},
              {"threshold", label.threshold ? Json(*label.threshold) : Json()},
              {"decimal", kDecimalNames[static_cast<std::size_t>(schema.decimal)]},
              {"multi_separator", std::string(1, schema.multi_separator)}}
      .dump();
}

Schema schema_from_json(const std::string& text) {
  require_shallow_json(text);
  try {
    const auto json = nlohmann::ordered_json::parse(text);
    Schema schema{.format = value_named<Format>(kFormatNames, json.at("format")),
                  .has_names = json.at("has_names")};
    for (const auto& column : json.at("columns"))
      schema.columns.push_back(
          {column.at("name"), value_named<Role>(kRoleNames, column.at("role"))});
    json.at("positives").get_to(schema.label.positives);
    json.at("negatives").get_to(schema.label.negatives);
    if (!json.at("threshold").is_null())
      schema.label.threshold = json.at("threshold").get<double>();
    schema.multi_separator = json.at("multi_separator").get<std::string>()[0];
    schema.decimal = value_named<Decimal>(kDecimalNames, json.at("decimal"));
    schema.validate();
    return schema;
  } catch (const nlohmann::json::exception& error) {
    throw InvalidArgument(fmt::format("the schema is malformed: {}", printable(error.what())));
  }
}

}  // namespace hotrow::data
