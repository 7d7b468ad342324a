// A Schema says what a job's files hold and how the model takes it. A checkpoint keeps it.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/samples.h"
#include "host/data/values.h"

namespace hotrow::data {

inline constexpr std::size_t kMaxColumns = 4096;
inline constexpr std::size_t kMaxFields = 1024;
inline constexpr std::size_t kMaxLabels = 64;
inline constexpr std::size_t kMaxNumbers = 16384;

// Delimited text and Parquet are both tables. The other formats list each row's features.
enum class Format : std::uint8_t { kTable, kLibsvm, kLibffm, kVowpalWabbit };

// What a column is to the model.
enum class Role : std::uint8_t {
  kIgnored,
  kLabel,
  kWeight,  // of the sample's loss
  kNumber,  // as log(1 + |x|), with the sign of x
  kCount,   // as log(1 + x), with a negative x taken as 0
  kVector,  // a list of numbers, each as kNumber
  kId,
  kHexId,
  kIds,          // any number, whose rows are averaged
  kWeightedIds,  // any number, whose rows are weighted and summed
};

// How a list is written in one cell of text.
struct ListSyntax {
  char separator = '|';
  // Whether a cell in square brackets is read as programs print lists. It is false for the models
  // of format 1, whose keys include the brackets.
  bool reads_brackets = true;

  bool operator==(const ListSyntax&) const = default;
};

struct Column {
  // The name is a canonical_name(), and is unique in its schema.
  std::string name;
  Role role = Role::kIgnored;
  ListSyntax list{};
  // How many numbers a vector has.
  std::uint32_t width = 1;
  // Where the role is a guess from the first rows, these characters would cast doubt on it.
  std::string watched{};
  // If the ids were true and false in training, any spelling of those gets the key of this one.
  std::optional<Spelling> booleans{};
  // A label's position in Schema::labels.
  std::uint32_t head = 0;

  bool is_target() const { return role == Role::kLabel || role == Role::kWeight; }
  bool is_number() const { return role >= Role::kNumber && role <= Role::kVector; }
  bool is_bag() const { return role >= Role::kIds; }
  bool is_list() const { return is_bag() || role == Role::kVector; }
  bool operator==(const Column&) const = default;
};

// A model learns an amount as (amount - center) / spread, so that its unit does not matter.
struct AmountScale {
  float center = 0;
  float spread = 1;

  bool operator==(const AmountScale&) const = default;
};

// Says which of a label's values are clicks, or that they are amounts.
struct LabelRule {
  // Each value is a canonical_label(). A negative of "*" stands for any other value.
  std::vector<std::string> positives{"1"};
  std::vector<std::string> negatives{"0"};
  // If this is set, the lists are not used, and any number at least this large is a click.
  std::optional<double> threshold{};
  // If this is set, the label is any number, and the rest is not used.
  std::optional<AmountScale> amount{};

  // Returns 1, 0 or the amount, or nothing if the rule does not cover `text`.
  std::optional<float> apply(std::string_view text, Decimal mark) const;
  bool operator==(const LabelRule&) const = default;
};

struct Schema {
  Format format = Format::kTable;
  // The columns are in the order of a file with no header, and leave out any index column.
  std::vector<Column> columns{};
  // Whether the names are the data's own, or stand for positions.
  bool has_names = true;
  // The model has an output for each of these.
  std::vector<LabelRule> labels{LabelRule{}};
  // This decimal mark applies where TextOptions states none.
  Decimal decimal = Decimal::kUnstated;

  // Returns the labels in their order, and then any weight.
  std::vector<Column> targets() const;
  bool has_weights() const { return shape().targets > labels.size(); }
  // These return columns in the model's order: by name, not by position, and with bags last.
  std::vector<Column> numbers() const;
  std::vector<Column> fields() const;
  SampleShape shape() const;

  // These descriptions are equal for schemas that give the same weights the same meaning.
  std::string describe_features() const;
  std::string describe_targets() const;
  // Throws InvalidArgument unless a model can be built on it.
  void validate() const;
};

// Criteo's data has a label, the counts I1 to I13 and the hexadecimal ids C1 to C26.
inline constexpr std::uint32_t kCriteoCounts = 13;
inline constexpr std::uint32_t kCriteoIds = 26;
Schema criteo_schema();

std::string to_json(const Schema& schema);
// Throws InvalidArgument.
Schema schema_from_json(const std::string& text);

}  // namespace hotrow::data
