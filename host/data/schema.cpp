#include "host/data/schema.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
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
    std::to_array<std::string_view>({"ignored", "label", "weight", "numeric", "count", "vector",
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

using Json = nlohmann::ordered_json;

Json json_of(const LabelRule& rule) {
  Json json{{"positives", rule.positives},
            {"negatives", rule.negatives},
            {"threshold", rule.threshold ? Json(*rule.threshold) : Json()}};
  if (rule.amount)
    json["amount"] = {{"center", rule.amount->center}, {"spread", rule.amount->spread}};
  return json;
}

LabelRule rule_in(const Json& json) {
  LabelRule rule;
  json.at("positives").get_to(rule.positives);
  json.at("negatives").get_to(rule.negatives);
  if (!json.at("threshold").is_null()) rule.threshold = json.at("threshold").get<double>();
  if (json.contains("amount"))
    rule.amount = {json["amount"].at("center"), json["amount"].at("spread")};
  return rule;
}

}  // namespace

std::optional<float> LabelRule::apply(std::string_view text, Decimal mark) const {
  if (amount) {
    const auto value = static_cast<float>(decimal_in(text, mark).value_or(NAN));
    return std::isfinite(value) ? std::optional(value) : std::nullopt;
  }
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

std::vector<Column> Schema::targets() const {
  std::vector<Column> all = in_model_order(columns, Role::kLabel, Role::kWeight);
  std::ranges::sort(all, {}, [](const Column& each) { return std::pair(each.role, each.head); });
  return all;
}

std::vector<Column> Schema::numbers() const {
  return in_model_order(columns, Role::kNumber, Role::kVector);
}

std::vector<Column> Schema::fields() const {
  return in_model_order(columns, Role::kId, Role::kWeightedIds);
}

SampleShape Schema::shape() const {
  SampleShape shape{.targets = labels.size()};
  for (const Column& column : columns) {
    if (column.role == Role::kWeight) ++shape.targets;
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

std::string Schema::describe_targets() const {
  std::vector<std::string> parts;
  for (const Column& column : targets()) {
    const LabelRule& rule = labels[column.head];
    if (column.role == Role::kWeight) {
      parts.push_back("a sample's weight is " + column.name);
    } else if (rule.amount) {
      parts.push_back("an amount to predict is " + column.name);
    } else if (rule.threshold) {
      parts.push_back(
          fmt::format("a click is where {} is {} or more", column.name, *rule.threshold));
    } else {
      parts.push_back(
          fmt::format("a click is where {} is {}", column.name, fmt::join(rule.positives, " or ")));
    }
  }
  return printable(fmt::to_string(fmt::join(parts, "; ")));
}

void Schema::validate() const {
  const std::size_t count = fields().size();
  require(count != 0,
          "no column holds ids, so there is nothing to embed: name some with --categorical");
  require(count <= kMaxFields, "{} columns hold ids, and the limit is {}: --ignore some", count,
          kMaxFields);
  require(columns.size() <= kMaxColumns, "there are more than {} columns", kMaxColumns);
  require(!labels.empty() && labels.size() <= kMaxLabels, "there must be from 1 to {} labels",
          kMaxLabels);
  const std::vector<Column> wanted = targets();
  require(wanted.size() == shape().targets && wanted.size() <= labels.size() + 1,
          "each label needs a column, and only one can be the weight");
  for (std::size_t i = 0; i < wanted.size(); ++i)
    require(wanted[i].head == (i < labels.size() ? i : 0), "the labels are not numbered in turn");
  for (const LabelRule& rule : labels) {
    const auto [center, spread] = rule.amount.value_or(AmountScale{});
    require(std::isfinite(center) && std::isfinite(spread) && spread > 0,
            "a label's scale is not finite and positive");
  }
  std::set<std::string> names;
  for (const Column& column : columns) {
    require(names.insert(column.name).second, "two columns are named {}", shown(column.name));
    require(format == Format::kTable || column.is_target() || column.role == Role::kWeightedIds,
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
  Json columns = Json::array();
  for (const Column& column : schema.columns) {
    Json& entry = columns.emplace_back(
        Json{{"name", column.name}, {"role", kRoleNames[static_cast<std::size_t>(column.role)]}});
    if (column.is_list()) {
      entry["separator"] = std::string(1, column.list.separator);
      entry["brackets"] = column.list.reads_brackets;
    }
    if (column.role == Role::kVector) entry["width"] = column.width;
    if (column.head != 0) entry["head"] = column.head;
    if (column.booleans) entry["true"] = spelled(true, *column.booleans);
    if (!column.watched.empty()) entry["watched"] = column.watched;
  }
  Json json{{"format", kFormatNames[static_cast<std::size_t>(schema.format)]},
            {"columns", columns},
            {"has_names", schema.has_names}};
  json.update(json_of(schema.labels.front()));
  for (const LabelRule& rule : std::span(schema.labels).subspan(1))
    json["more_labels"].push_back(json_of(rule));
  json["decimal"] = kDecimalNames[static_cast<std::size_t>(schema.decimal)];
  return json.dump();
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
      column.head = entry.value("head", 0U);
      column.watched = entry.value("watched", "");
      if (entry.contains("true"))
        column.booleans = value_named<Spelling>(kTrueNames, entry["true"]);
      schema.columns.push_back(std::move(column));
    }
    schema.labels = {rule_in(json)};
    for (const Json& rule : json.value("more_labels", Json::array()))
      schema.labels.push_back(rule_in(rule));
    schema.decimal = value_named<Decimal>(kDecimalNames, json.at("decimal"));
    schema.validate();
    return schema;
  } catch (const nlohmann::json::exception& error) {
    throw InvalidArgument(fmt::format("the schema is malformed: {}", printable(error.what())));
  }
}

}  // namespace hotrow::data
