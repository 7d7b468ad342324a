#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/text_options.h"

namespace hotrow::data {

inline constexpr std::size_t kMaxColumns = 4096;
inline constexpr std::size_t kMaxFields = 1024;

enum class Format : std::uint8_t { kTable, kLibsvm, kLibffm };

// What a column is to the model.
enum class Role : std::uint8_t {
  kIgnored,
  kLabel,
  kNumber,  // as log(1 + |x|), with the sign of x
  kCount,   // as log(1 + x), with a negative x taken as 0
  kId,
  kHexId,
  kIds,          // any number, whose rows are averaged
  kWeightedIds,  // any number, whose rows are weighted and summed
};

struct Column {
  // Canonical, and unique in its schema.
  std::string name;
  Role role = Role::kIgnored;

  bool is_bag() const { return role >= Role::kIds; }
  bool operator==(const Column&) const = default;
};

// Which labels are clicks.
struct LabelRule {
  // Canonical. A negative of "*" is any other value.
  std::vector<std::string> positives{"1"};
  std::vector<std::string> negatives{"0"};
  // In place of those: the least number that is a click.
  std::optional<double> threshold{};

  // 1 or 0, or nothing if the rule does not cover it.
  std::optional<float> apply(std::string_view text, Decimal mark) const;
  bool operator==(const LabelRule&) const = default;
};

// What a job's files hold. A checkpoint keeps it.
struct Schema {
  Format format = Format::kTable;
  // In the order of a file with no header, less any index column.
  std::vector<Column> columns{};
  // Whether the names are the data's own, or stand for positions.
  bool has_names = true;
  LabelRule label{};
  // Between the ids in one cell.
  char multi_separator = '|';
  // For files of which none is stated.
  Decimal decimal = Decimal::kUnstated;

  // These are in the model's order, which goes by name and so not by the file. Bags come last.
  std::vector<Column> numbers() const;
  std::vector<Column> fields() const;
  std::uint32_t bag_count() const;

  // Of what the model takes. Equal for schemas that give the same weights the same meaning.
  std::string describe_features() const;
  std::string describe_label() const;
  // Throws InvalidArgument unless a model can be built on it.
  void validate() const;
};

// A label, the counts I1 to I13 and the hexadecimal ids C1 to C26.
inline constexpr std::uint32_t kCriteoCounts = 13;
inline constexpr std::uint32_t kCriteoIds = 26;
Schema criteo_schema();

std::string to_json(const Schema& schema);
// Throws InvalidArgument.
Schema schema_from_json(const std::string& text);

}  // namespace hotrow::data
