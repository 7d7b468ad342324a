#include "host/data/columns/infer_schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/columns/column_guess.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// Gives each column of a table its role.
class TableInference {
 public:
  TableInference(const FileHead& head, Decimal mark, const ColumnFlags& flags,
                 const Schema* earlier)
      : head_(head),
        mark_(mark),
        flags_(flags),
        earlier_(earlier),
        names_(head.names),
        roles_(head.width) {
    names_.resize(head.width);
    for (std::size_t column = 0; column < head.width; ++column)
      evidence_.emplace_back(head.cells_of(column), mark);
  }

  Schema run() {
    if (head_.names.empty()) name_as_criteo();
    const std::optional<Role> rest = apply_flags();
    end_ = std::max(end_, head_.filled_width());
    first_ = !roles_.front() && (first_ == 1 || has_index()) ? 1 : 0;
    const bool is_named = !names_[end_ - 1].empty() || !head_.names.empty();
    const bool keeps_labels = labels_.empty() && !rest && take_earlier_targets();
    if (labels_.empty()) labels_.push_back(place_label(is_named));
    const std::vector<LabelRule> rules =
        keeps_labels && !flags_.has_label_rule() ? earlier_->labels : infer_rules();

    const bool is_criteo = std::ranges::all_of(criteo_schema().columns, [&](const Column& column) {
      return column.role == Role::kLabel || std::ranges::count(names_, column.name) != 0;
    });
    std::vector<Column> columns;
    for (std::size_t column = first_; column < end_; ++column) {
      if (!roles_[column]) roles_[column] = rest;
      if (is_criteo) roles_[column] = as_in_criteo(column);
      columns.push_back(decide(column));
    }
    for (std::uint32_t head = 0; head < labels_.size(); ++head)
      columns[labels_[head] - first_].head = head;
    require(unclear_.empty(),
            "say what these columns are, with --multi-valued, --numeric, --categorical or "
            "--ignore:\n{}",
            fmt::join(unclear_, "\n"));
    name_the_nameless(columns, is_named);
    return {Format::kTable, columns, is_named, rules};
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

  std::optional<std::size_t> find_name(std::string_view name) const {
    const auto named = std::ranges::find(names_, untyped_name(name));
    if (named == names_.end() || named->empty()) return std::nullopt;
    return named - names_.begin();
  }

  std::optional<std::size_t> find(std::string_view text) const {
    if (const auto named = find_name(canonical_name(trimmed(text)))) return named;
    const std::size_t number = parse_number<std::size_t>(trimmed(text)).value_or(0);
    return number >= 1 && number <= head_.width ? std::optional(number - 1) : std::nullopt;
  }

  // Returns the first of the columns.
  std::size_t assign(const char* flag, std::string_view text, Role role) {
    std::optional<std::size_t> low = find(text);
    std::optional<std::size_t> high = low;
    if (const std::size_t dash = text.find('-');
        !low && role != Role::kLabel && role != Role::kWeight && dash != std::string::npos) {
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
    return *low;
  }

  // Returns the role of "*", if a flag has that.
  std::optional<Role> apply_flags() {
    for (const std::string& text : label_names()) {
      const std::size_t column = assign("--label", text, Role::kLabel);
      require(std::ranges::count(labels_, column) == 0, "--label names {} twice", title(column));
      labels_.push_back(column);
    }
    if (!flags_.weight.empty()) assign("--weight", flags_.weight, Role::kWeight);
    std::optional<Role> rest;
    for (const auto& [flag, columns, role] :
         {std::tuple("--numeric", &flags_.numeric, Role::kNumber),
          {"--categorical", &flags_.categorical, Role::kId},
          {"--multi-valued", &flags_.multi_valued, Role::kIds},
          {"--weighted", &flags_.weighted, Role::kWeightedIds},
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

  // Takes the earlier schema's labels, and its weight, unless a label is gone or has another use.
  bool take_earlier_targets() {
    if (earlier_ == nullptr || !earlier_->has_names) return false;
    std::vector<std::size_t> labels;
    std::optional<std::size_t> weight;
    for (const Column& target : earlier_->targets()) {
      const std::optional<std::size_t> column = find_name(target.name);
      if (!column || roles_[*column]) {
        if (target.role == Role::kLabel) return false;
      } else if (target.role == Role::kLabel) {
        labels.push_back(*column);
      } else if (flags_.weight.empty()) {
        weight = column;
      }
    }
    labels_ = labels;
    for (const std::size_t column : labels) roles_[column] = Role::kLabel;
    if (weight) roles_[*weight] = Role::kWeight;
    return true;
  }

  // Commas separate labels, unless the whole text is a column's name.
  std::vector<std::string> label_names() const {
    std::vector<std::string> names;
    for (const std::string& text : flags_.labels) {
      for (const auto& part : std::views::split(text, find(text) ? '\0' : ','))
        names.emplace_back(part.begin(), part.end());
    }
    return names;
  }

  std::vector<LabelRule> infer_rules() const {
    require(flags_.losses.size() <= 1 || flags_.losses.size() == labels_.size(),
            "--loss has {} values for {} label(s); give one, or one for each", flags_.losses.size(),
            labels_.size());
    std::vector<LabelRule> rules;
    for (const std::size_t column : labels_) {
      const bool is_stored = !head_.types.empty() && head_.types[column] == StatedType::kReal;
      try {
        rules.push_back(infer_label_rule(head_, column, flags_, flags_.loss_of(rules.size()),
                                         is_stored ? Decimal::kUnstated : mark_));
      } catch (const InvalidArgument& error) {
        if (labels_.size() == 1) throw;
        throw InvalidArgument(fmt::format("{}: {}", title(column), error.what()));
      }
    }
    return rules;
  }

  std::size_t place_label(bool is_named) {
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

  // Returns the same column of the earlier schema, which for one with no name goes by its place.
  const Column* in_earlier(std::size_t column) const {
    if (earlier_ == nullptr) return nullptr;
    const std::vector<Column>& known = earlier_->columns;
    if (names_[column].empty())
      return known.size() == end_ - first_ ? &known[column - first_] : nullptr;
    const auto same = std::ranges::find(known, names_[column],
                                        [](const Column& each) { return untyped_name(each.name); });
    return same == known.end() ? nullptr : &*same;
  }

  Column decide(std::size_t column) {
    const std::vector<std::string_view> cells = head_.cells_of(column);
    const StatedType type = head_.types.empty() ? StatedType::kNone : head_.types[column];
    // Numbers that are stored as such are shown with a point, whatever --decimal says.
    const ColumnContext context{names_[column], type,
                                type == StatedType::kReal ? Decimal::kUnstated : mark_,
                                flags_.multi_separator.value_or('|'), flags_.vector_width};
    const Column* const known = in_earlier(column);
    if (const std::optional<Role> role = roles_[column]) {
      Column given = given_column(*role, cells, context);
      if (known != nullptr && known->role == given.role) {
        const std::uint32_t width =
            given.role == Role::kVector ? std::max(known->width, flags_.vector_width) : 1;
        given = *known;
        given.width = width;
        given.watched.clear();
        if (given.is_bag())
          given.list.separator = flags_.multi_separator.value_or(given.list.separator);
      }
      if (flags_.multi_separator) given.watched.clear();
      return given;
    }
    // What was once a label would give the answer away as an input.
    if (known != nullptr) return known->is_target() ? Column{known->name} : *known;
    if (numbers_the_rows(column) && context.type != StatedType::kId) return {names_[column]};
    const ColumnGuess guess = guess_column(cells, context);
    if (guess.doubt.empty()) return guess.column;
    unclear_.push_back(title(column) + " " + guess.doubt);
    if (guess.example) {
      const std::string_view text = cells[*guess.example];
      unclear_.back() += fmt::format(": line {} has {}{}", head_.rows[*guess.example].line,
                                     shown(text), decimal_advice(text));
    }
    return guess.column;
  }

  std::string title(std::size_t column) const { return column_title(column, names_[column]); }

  // Without a header, columns are numbered by kind, as Criteo's are.
  void name_the_nameless(std::vector<Column>& columns, bool is_named) const {
    int numbers = 0;
    int ids = 0;
    std::size_t position = first_;
    for (Column& column : columns) {
      if (!is_named && column.role == Role::kLabel)
        column.name = column.head == 0 ? "label" : fmt::format("label{}", column.head + 1);
      if (!is_named && column.role == Role::kWeight) column.name = "weight";
      if (!is_named && column.is_number()) column.name = fmt::format("I{}", ++numbers);
      if (!is_named && column.role >= Role::kId) column.name = fmt::format("C{}", ++ids);
      if (column.name.empty()) column.name = unnamed_column(position);
      ++position;
    }
  }

  const FileHead& head_;
  Decimal mark_;
  const ColumnFlags& flags_;
  const Schema* earlier_;
  // These three have an entry for each column. A name may be empty.
  std::vector<std::string> names_;
  std::vector<std::optional<Role>> roles_;
  std::vector<ColumnEvidence> evidence_;
  // The schema's columns lie in this range: after any index, and before any empty ones at the end.
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  // The labels' columns, in the model's order.
  std::vector<std::size_t> labels_;
  std::vector<std::string> unclear_;
};

}  // namespace

Schema infer_table_schema(const FileHead& head, Decimal mark, const ColumnFlags& flags,
                          const Schema* earlier) {
  return TableInference(head, mark, flags, earlier).run();
}

}  // namespace hotrow::data
