#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest.h"

namespace hotrow::checkpoint {
namespace {

using Json = nlohmann::ordered_json;
// An ordered_json would take quadratic time to read an object.
using Parsed = nlohmann::json;

constexpr const char* kFormatName = "hotrow checkpoint";

// These names are in the order of their enums.
constexpr std::array kOptimizerNames = {"sgd",
                                        "adagrad",
                                        "rowwise_adagrad",
                                        "adam",
                                        "momentum",
                                        "amsgrad",
                                        "adamax",
                                        "nadam",
                                        "adadelta",
                                        "rmsprop",
                                        "rmsprop_momentum",
                                        "centered_rmsprop",
                                        "centered_rmsprop_momentum",
                                        "ftrl"};
constexpr std::array kInitializerNames = {"constant", "uniform", "normal", "truncated_normal"};
constexpr std::array kPrecisionNames = {"float32", "float16", "bfloat16"};
constexpr std::array kEvictionNames = {"none", "lru", "lfu"};
constexpr std::array kDTypeNames = {"float32", "int32", "int64"};
constexpr std::array kShardingNames = {"hash", "modulo"};
constexpr std::array kPartKindNames = {"removals", "rows", "variables", "attachments"};

template <class Enum>
const char* name_in(std::span<const char* const> names, Enum value) {
  return names[static_cast<std::size_t>(value)];
}

template <class Enum>
Enum named(std::span<const char* const> names, const Parsed& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  require(found != names.end(), "'{}' is not a known name", name.get<std::string>());
  return static_cast<Enum>(found - names.begin());
}

std::string hex(std::uint64_t value) { return fmt::format("{:016x}", value); }

std::uint64_t from_hex(const Parsed& text) {
  const auto value = parse_number<std::uint64_t>(text.get<std::string>(), 16);
  if (!value) throw InvalidArgument("'" + text.get<std::string>() + "' is not hexadecimal");
  return *value;
}

// This checks the range itself, since the library would wrap or round what does not fit.
template <class Number = std::uint64_t>
Number whole(const Parsed& object, const char* key) {
  const Parsed& value = object.at(key);
  require(value.is_number_unsigned() && std::in_range<Number>(value.get<std::uint64_t>()),
          "'{}' is out of range", key);
  return value.get<Number>();
}

template <class Spec, class Visit>
void for_each_parameter(Spec& spec, const Visit& visit) {
  visit("lr", spec.lr);
  visit("eps", spec.eps);
  visit("beta1", spec.beta1);
  visit("beta2", spec.beta2);
  visit("initial_state", spec.initial_state);
  visit("momentum_decay", spec.momentum_decay);
  visit("weight_decay", spec.weight_decay);
  visit("decoupled_decay", spec.decoupled_decay);
  visit("nesterov", spec.nesterov);
  visit("lr_in_momentum", spec.lr_in_momentum);
  visit("eps_is_inner", spec.eps_is_inner);
  visit("eps_after_correction", spec.eps_after_correction);
  visit("lr_power", spec.ftrl.lr_power);
  visit("l1", spec.ftrl.l1);
  visit("l2", spec.ftrl.l2);
  visit("l2_shrinkage", spec.ftrl.l2_shrinkage);
  visit("beta", spec.ftrl.beta);
}

Json write_optimizer(const OptimizerSpec& spec) {
  Json json{{"kind", name_in(kOptimizerNames, spec.kind)}};
  for_each_parameter(spec, [&]<class T>(const char* name, T value) {
    if (value != T{}) json[name] = value;
  });
  return json;
}

std::optional<OptimizerSpec> read_optimizer(const Parsed& json) {
  if (json.is_null()) return std::nullopt;
  OptimizerSpec spec{.kind = named<OptimizerKind>(kOptimizerNames, json.at("kind"))};
  for_each_parameter(spec,
                     [&]<class T>(const char* name, T& value) { value = json.value(name, T{}); });
  return spec;
}

Json write_policy(const RowPolicy& policy) {
  return {{"precision", name_in(kPrecisionNames, policy.precision)},
          {"eviction", name_in(kEvictionNames, policy.eviction)},
          {"max_rows", policy.max_rows},
          {"expiry_steps", policy.expiry_steps},
          {"admission", policy.admission}};
}

RowPolicy read_policy(const Parsed& json) {
  return {named<Precision>(kPrecisionNames, json.at("precision")),
          named<Eviction>(kEvictionNames, json.at("eviction")), whole(json, "max_rows"),
          whole<std::uint32_t>(json, "expiry_steps"), whole<std::uint32_t>(json, "admission")};
}

Json write_table(const SavedTable& table) {
  const auto& [kind, shift, scale] = table.spec.initializer;
  Json json{{"name", table.spec.name},
            {"dim", table.spec.dim},
            {"rows", table.stats.rows},
            {"steps", table.stats.steps},
            {"skipped_rows", table.stats.skipped_rows},
            {"optimizer", table.has_optimizer ? write_optimizer(table.spec.optimizer) : Json()},
            {"initializer",
             {{"kind", name_in(kInitializerNames, kind)}, {"shift", shift}, {"scale", scale}}},
            {"seed", table.spec.seed}};
  if (table.spec.policy != RowPolicy{}) json["policy"] = write_policy(table.spec.policy);
  if (table.had_home) json["whole"] = true;
  return json;
}

SavedTable read_table(const Parsed& json) {
  const std::optional<OptimizerSpec> optimizer = read_optimizer(json.at("optimizer"));
  const Parsed& initializer = json.at("initializer");
  return {{json.at("name"),
           whole<std::uint32_t>(json, "dim"),
           optimizer.value_or(OptimizerSpec{}),
           {named<InitializerKind>(kInitializerNames, initializer.at("kind")),
            initializer.at("shift"), initializer.at("scale")},
           whole(json, "seed"),
           json.contains("policy") ? read_policy(json.at("policy")) : RowPolicy{}},
          optimizer.has_value(),
          {whole(json, "rows"), whole(json, "steps"), whole(json, "skipped_rows")},
          json.value("whole", false)};
}

Json write_variable(const std::string& name, const SavedVariable& variable) {
  return {{"name", name},
          {"dtype", name_in(kDTypeNames, variable.dtype)},
          {"shape", variable.shape},
          {"steps", variable.steps},
          {"skipped_rows", variable.skipped_rows},
          {"optimizer", variable.optimizer ? write_optimizer(*variable.optimizer) : Json()}};
}

SavedVariable read_variable(const Parsed& json) {
  return {named<DType>(kDTypeNames, json.at("dtype")), json.at("shape").get<Shape>(),
          read_optimizer(json.at("optimizer")), whole(json, "steps"), whole(json, "skipped_rows")};
}

Json write_entry(const Part& part) {
  Json pieces = Json::array();
  for (const auto& [name, count, first] : part.pieces) {
    pieces.push_back({{"name", name}, {"count", count}});
    if (!has_keys(part.kind)) pieces.back()["first"] = first;
  }
  return {{"file", part.file},
          {"kind", name_in(kPartKindNames, part.kind)},
          {"shard", part.shard},
          {"bytes", part.bytes},
          {"checksum", hex(part.checksum)},
          {"pieces", std::move(pieces)}};
}

Part read_entry(const Parsed& json) {
  Part part{json.at("file"),
            named<PartKind>(kPartKindNames, json.at("kind")),
            whole<std::uint32_t>(json, "shard"),
            {},
            whole(json, "bytes"),
            from_hex(json.at("checksum"))};
  for (const Parsed& piece : json.at("pieces")) {
    part.pieces.push_back(
        {piece.at("name"), whole(piece, "count"), has_keys(part.kind) ? 0 : whole(piece, "first")});
  }
  return part;
}

Manifest read_fields(const Parsed& json) {
  Manifest manifest{
      from_hex(json.at("id")),
      whole(json, "step"),
      whole(json, "version"),
      {whole<std::uint32_t>(json, "shards"), named<Sharding>(kShardingNames, json.at("sharding"))}};
  if (const Parsed& parent = json.at("parent"); !parent.is_null()) {
    manifest.parent = {parent.at("folder"), from_hex(parent.at("id"))};
  }
  json.at("metadata").get_to(manifest.metadata);
  for (const Parsed& table : json.at("tables"))
    manifest.tables[table.at("name")] = read_table(table);
  for (const Parsed& variable : json.at("variables")) {
    manifest.variables[variable.at("name")] = read_variable(variable);
  }
  for (const Parsed& attachment : json.value("attachments", Parsed::array())) {
    const std::string name = attachment.at("name");
    manifest.attachments[name] =
        saved_attachment(name, attachment.at("dtype"), attachment.at("shape").get<Shape>());
  }
  manifest.is_in_series = json.value("in_series", false);
  for (const Parsed& part : json.at("parts")) manifest.parts.push_back(read_entry(part));
  return manifest;
}

// This line has the same form in every format, so that damage is never taken for a later version.
std::string first_line_for(std::string_view rest) {
  return fmt::format(R"({{"checksum": "{}",)", hex(XXH3_64bits(rest.data(), rest.size())));
}

}  // namespace

std::string to_json(const Manifest& manifest) {
  const std::optional<Parent>& parent = manifest.parent;
  Json json{{"format", kFormatName},
            {"format_version", manifest.attachments.empty() ? 1 : 2},
            {"id", hex(manifest.id)},
            {"step", manifest.step},
            {"in_series", manifest.is_in_series},
            {"version", manifest.version},
            {"shards", manifest.shards.count},
            {"sharding", name_in(kShardingNames, manifest.shards.sharding)},
            {"parent", parent ? Json{{"folder", parent->folder}, {"id", hex(parent->id)}} : Json()},
            {"metadata", manifest.metadata},
            {"tables", Json::array()},
            {"variables", Json::array()},
            {"parts", Json::array()}};
  for (const auto& [name, table] : manifest.tables) json["tables"].push_back(write_table(table));
  for (const auto& [name, variable] : manifest.variables) {
    json["variables"].push_back(write_variable(name, variable));
  }
  for (const auto& [name, attachment] : manifest.attachments) {
    json["attachments"].push_back(
        {{"name", name}, {"dtype", name_of(attachment.type)}, {"shape", attachment.shape}});
  }
  for (const Part& part : manifest.parts) json["parts"].push_back(write_entry(part));
  const std::string rest = json.dump(1).substr(1) + '\n';
  return first_line_for(rest) + rest;
}

Manifest from_json(std::string_view text, const std::string& path) {
  const std::size_t line_end = std::min(text.find('\n'), text.size());
  if (text.substr(0, line_end) != first_line_for(text.substr(line_end))) {
    throw DataLoss(path + " is damaged, or is not hotrow's: it does not match its checksum");
  }
  std::uint64_t format = 0;
  try {
    require_shallow_json(text);
    const Parsed json = Parsed::parse(text);
    format = whole(json, "format_version");
    if (format >= 1 && format <= kLatestFormat) return read_fields(json);
  } catch (const std::exception& error) {
    throw DataLoss(path + " is malformed: " + error.what());
  }
  throw InvalidArgument(fmt::format("{} has format {}, and this hotrow reads only formats 1 to {}",
                                    path, format, kLatestFormat));
}

}  // namespace hotrow::checkpoint
