#include "host/data/text/infer_schema.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/text/column_evidence.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// Whole numbers with no more values than this lose nothing as ids, however few rows there are.
constexpr std::size_t kFewValues = 32;

bool is_criteo_name(const std::string& name, char letter) {
  return name.starts_with(letter);  // Canonical names have no capitals but Criteo's.
}

bool suggests_ids(const std::string& name) {
  const bool is_a_word = name.ends_with("paid") || name.ends_with("bid");
  return is_criteo_name(name, 'C') || (name.ends_with("id") && !is_a_word) || name == "user" ||
         name == "item";
}

// Gives each column of a table its role.
class TableInference {
 public:
  TableInference(const FileHead& head, const TextOptions& options, const ColumnFlags& flags)
      : head_(head), flags_(flags), names_(head.names), roles_(head.width) {
    names_.resize(head.width);
    for (std::size_t column = 0; column < head.width; ++column)
      evidence_.emplace_back(head, column, options.decimal, flags.multi_separator);
  }

  Schema run() {
    if (head_.names.empty()) name_as_criteo();
    const std::optional<Role> rest = apply_flags();
    end_ = std::max(end_, head_.filled_width());
    first_ = !roles_.front() && (first_ == 1 || has_index()) ? 1 : 0;
    const bool is_named = !names_[end_ - 1].empty() || !head_.names.empty();
    const std::size_t label = place_label(is_named);
    const LabelRule rule = infer_label_rule(head_, label, flags_);

    const bool is_criteo = std::ranges::all_of(criteo_schema().columns, [&](const Column& column) {
      return column.role == Role::kLabel || std::ranges::count(names_, column.name) != 0;
    });
    for (std::size_t column = first_; column < end_; ++column) {
      if (!roles_[column]) roles_[column] = rest;
      if (is_criteo) roles_[column] = as_in_criteo(column);
      if (!roles_[column]) roles_[column] = infer(column);
    }
    require(unclear_.empty(),
            "say what these columns are, with --numeric, --categorical or --ignore:\n{}",
            fmt::join(unclear_, "\n"));
    return {Format::kTable, name_columns(is_named), is_named, rule, flags_.multi_separator};
  }

 private:
  bool is_criteo_from(std::size_t first) const {
    const std::size_t ids = first + 1 + kCriteoCounts;
    const std::size_t end = ids + kCriteoIds;
    if (head_.width < end || head_.filled_width() > end) return false;
    std::size_t values = 0;
    std::size_t fitting = 0;
    for (std::size_t column = first + 1; column < end; ++column) {
      const ColumnEvidence& seen = evidence_[column];
      values += seen.values;
      fitting += column < ids ? seen.numbers + seen.near_numbers : seen.hexadecimal;
    }
    const ColumnEvidence& label = evidence_[first];
    const bool has_label = label.distinct <= 2 + label.values / 20 || label.values < 20;
    return has_label && 10 * fitting >= 9 * values &&
           (first == 0 || head_.first_column_is_distinct());
  }

  void name_as_criteo() {
    // Data with an index and an always empty last id fits from either column, so the order matters.
    for (const std::size_t first : {head_.first_column_counts() ? 1U : 0U, 1U}) {
      if (!is_criteo_from(first)) continue;
      end_ = first_ = first;
      for (const Column& column : criteo_schema().columns) names_[end_++] = column.name;
      return;
    }
  }

  bool has_index() const {
    if (head_.width < 3) return false;
    if (head_.names.empty()) return head_.first_column_counts();
    // A nameless index may repeat, since in joined files it counts up again and again.
    return numbers_the_rows(0) || (names_.front().empty() && !evidence_.front().first_text);
  }

  bool numbers_the_rows(std::size_t column) const {
    const std::string& name = names_[column];
    return !head_.names.empty() && (name.empty() || name == "id" || name == "index") &&
           evidence_[column].distinct == head_.rows.size();
  }

  std::optional<std::size_t> find(std::string_view text) const {
    const auto named = std::ranges::find(names_, canonical_name(trimmed(text)));
    if (named != names_.end() && !named->empty()) return named - names_.begin();
    const std::size_t number = parse_number<std::size_t>(trimmed(text)).value_or(0);
    return number >= 1 && number <= head_.width ? std::optional(number - 1) : std::nullopt;
  }

  void assign(const char* flag, std::string_view text, Role role) {
    std::optional<std::size_t> low = find(text);
    std::optional<std::size_t> high = low;
    if (const std::size_t dash = text.find('-');
        !low && role != Role::kLabel && dash != std::string::npos) {
      low = find(text.substr(0, dash));
      high = find(text.substr(dash + 1));
    }
    if (!low || !high || *low > *high) {
      throw InvalidArgument(fmt::format("{} names {}, but the columns are {}", flag, shown(text),
                                        head_.names.empty()
                                            ? fmt::format("1 to {}, with no header", head_.width)
                                            : printable(fmt::to_string(fmt::join(names_, ", ")))));
    }
    for (std::size_t column = *low; column <= *high; ++column) {
      require(roles_[column].value_or(role) == role, "{} names {}, and so does another flag", flag,
              title(column));
      roles_[column] = role;
    }
    end_ = std::max(end_, *high + 1);
  }

  // Returns the role of "*", if a flag has that.
  std::optional<Role> apply_flags() {
    if (!flags_.label.empty()) assign("--label", flags_.label, Role::kLabel);
    std::optional<Role> rest;
    for (const auto& [flag, columns, role] :
         {std::tuple("--numeric", &flags_.numeric, Role::kNumber),
          {"--categorical", &flags_.categorical, Role::kId},
          {"--multi-valued", &flags_.multi_valued, Role::kIds},
          {"--ignore", &flags_.ignore, Role::kIgnored}}) {
      for (const std::string& text : *columns) {
        if (text != "*") {
          assign(flag, text, role);
          continue;
        }
        require(rest.value_or(role) == role, "only one flag can have '*'");
        rest = role;
      }
    }
    return rest;
  }

  std::size_t place_label(bool is_named) {
    if (const auto given = std::ranges::find(roles_, Role::kLabel); given != roles_.end())
      return static_cast<std::size_t>(given - roles_.begin());
    const std::size_t label =
        is_named && head_.names.empty() ? first_ : find_label_column(head_, first_, end_);
    require(!roles_[label], "a flag gives {} another use, so name the label with --label",
            title(label));
    roles_[label] = Role::kLabel;
    return label;
  }

  std::optional<Role> as_in_criteo(std::size_t column) const {
    const std::optional<Role> given = roles_[column];
    const ColumnEvidence& seen = evidence_[column];
    if (is_criteo_name(names_[column], 'I') && given.value_or(Role::kNumber) == Role::kNumber)
      return seen.fractions == 0 ? Role::kCount : Role::kNumber;
    if (is_criteo_name(names_[column], 'C') && given.value_or(Role::kId) == Role::kId)
      return Role::kHexId;
    return given;
  }

  Role infer(std::size_t column) {
    const ColumnEvidence& seen = evidence_[column];
    const std::string& name = names_[column];
    if (numbers_the_rows(column)) return Role::kIgnored;
    if (seen.has_multi_separator) return Role::kIds;
    if (seen.first_text) {
      const bool is_text = 2 * (seen.numbers + seen.near_numbers) < seen.values;
      if (is_text || seen.hashes == seen.values || suggests_ids(name)) return Role::kId;
      if (seen.fractions != 0) return Role::kNumber;  // The reader names each cell that is not.
      const auto& [line, text] = *seen.first_text;
      return unclear(column, fmt::format("is nearly numbers, but line {} has {}{}", line,
                                         shown(text), decimal_advice(text)));
    }
    if (seen.fractions != 0 || is_criteo_name(name, 'I')) return Role::kNumber;
    const bool repeats = seen.distinct <= std::max(kFewValues, seen.values / 2);
    const bool is_a_time = name.find("time") != std::string::npos;
    if (suggests_ids(name) || (repeats && !is_a_time)) return Role::kId;
    return unclear(column, fmt::format("has {} different whole numbers in {} rows, which could be "
                                       "ids, amounts or times",
                                       seen.distinct, seen.values));
  }

  Role unclear(std::size_t column, const std::string& reason) {
    unclear_.push_back(title(column) + " " + reason);
    return Role::kIgnored;
  }

  std::string title(std::size_t column) const { return column_title(column, names_[column]); }

  // Columns with no names are numbered by kind, as Criteo's are.
  std::vector<Column> name_columns(bool is_named) const {
    std::vector<Column> columns;
    int numbers = 0;
    int ids = 0;
    for (std::size_t column = first_; column < end_; ++column) {
      const Role role = roles_[column].value_or(Role::kIgnored);
      std::string name = names_[column];
      if (!is_named && role == Role::kLabel) name = "label";
      if (!is_named && role == Role::kNumber) name = fmt::format("I{}", ++numbers);
      if (!is_named && role >= Role::kId) name = fmt::format("C{}", ++ids);
      columns.push_back({name.empty() ? unnamed_column(column) : name, role});
    }
    return columns;
  }

  const FileHead& head_;
  const ColumnFlags& flags_;
  // These three have an entry for each column. A name may be empty.
  std::vector<std::string> names_;
  std::vector<std::optional<Role>> roles_;
  std::vector<ColumnEvidence> evidence_;
  // The schema's columns lie in this range: after any index, and before any empty ones at the end.
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  std::vector<std::string> unclear_;
};

std::size_t count_fields(const FileHead& head) {
  std::size_t count = 1;
  for (const HeadRow& row : head.rows) {
    for (const std::string& word : row.cells) {
      if (word.starts_with('#')) break;
      if (std::ranges::count(word, ':') != 2) continue;
      const auto field = parse_number<std::size_t>(word.substr(0, word.find(':')));
      if (field && *field < kMaxFields) count = std::max(count, *field + 1);
    }
  }
  return count;
}

Schema sparse_schema(FileHead head, const ColumnFlags& flags) {
  require(flags.label.empty() && flags.numeric.empty() && flags.categorical.empty() &&
              flags.multi_valued.empty() && flags.ignore.empty(),
          "it is libsvm or libffm, which have no columns for flags to name");
  std::erase_if(head.rows, [](const HeadRow& row) {
    return row.cells.empty() || row.cells[0].starts_with('#');
  });
  Schema schema{head.format, {{"label", Role::kLabel}}, false, infer_label_rule(head, 0, flags)};
  if (head.format == Format::kLibsvm) {
    schema.columns.push_back({"features", Role::kWeightedIds});
    return schema;
  }
  const std::size_t count = flags.fields != 0 ? flags.fields : count_fields(head);
  for (std::size_t field = 0; field < count; ++field)
    schema.columns.push_back({fmt::format("field{}", field), Role::kWeightedIds});
  return schema;
}

}  // namespace

Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags) {
  std::vector<std::string> known_names = usual_label_names();
  if (!flags.label.empty()) known_names = {canonical_name(flags.label)};
  for (const Input& input : inputs) {
    LineReader lines(input, options.encoding);
    const FileHead head = read_head(lines, options, known_names);
    if (!head.has_data && input.may_be_empty) continue;
    require_rows(head, input.name);
    try {
      Schema schema = head.format == Format::kTable ? TableInference(head, options, flags).run()
                                                    : sparse_schema(head, flags);
      schema.decimal = options.decimal;
      schema.validate();
      return schema;
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(input.name + ": " + error.what());
    }
  }
  throw InvalidArgument("the training files hold no samples");
}

}  // namespace hotrow::data
