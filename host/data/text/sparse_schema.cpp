#include <algorithm>
#include <map>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/columns/infer_schema.h"
#include "host/data/text/sparse_rows.h"

namespace hotrow::data {
namespace {

bool has_bar(const std::string& word) { return word.find('|') != std::string::npos; }

bool has_value(const std::string& word) {
  const std::size_t colon = word.rfind(':');
  return colon != std::string::npos && decimal_in(word.substr(colon + 1)) &&
         word.find_first_of(",;") == std::string::npos;
}

// Returns how many colons a row's features have, or 0 unless it is a row of libsvm or libffm.
std::size_t colons_in_features(const HeadRow& row) {
  // A table's last column may be a time, such as "1,u7,2024-01-27 14:03:04".
  if (row.cells.front().find_first_of(",;|\x01") != std::string::npos) return 0;
  std::size_t colons = 0;
  for (const std::string& word : row.cells) {
    if (word.starts_with('#')) break;
    const auto own = static_cast<std::size_t>(std::ranges::count(word, ':'));
    if (is_query_id(word) || (own == 0 && &word == row.cells.data())) continue;
    if (!has_value(word)) return 0;
    colons = own;
  }
  return colons;
}

// Vowpal Wabbit's first bar comes soon after a label.
bool has_early_bar(const HeadRow& row) {
  const auto bar = std::ranges::find_if(row.cells, has_bar);
  const std::string& first = row.cells.front();
  return bar != row.cells.end() && bar - row.cells.begin() <= 3 &&
         (first.starts_with('|') || decimal_in(first.substr(0, first.find('|'))));
}

// A table may have such a bar too, between its cells or within one, but not with these words after
// it.
bool has_namespaces(const HeadRow& row) {
  const auto end = row.cells.end();
  const auto bar = std::ranges::find_if(row.cells, has_bar);
  if (end - bar < 2) return false;
  const auto opens_namespace = [](const std::string& word) {
    return word.size() > 1 && word.rfind('|') == 0;
  };
  if (bar->starts_with('\'') || std::any_of(bar, end - 1, opens_namespace)) return true;
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (has_value(bar[1]) && !has_bar(bar[1]))
    return std::ranges::all_of(bar->substr(bar->find('|') + 1), is_in_name);
  return *bar == "|" && end - bar > 2 && std::find(bar + 1, end, "|") == end;
}

std::vector<std::string> libffm_fields(const FileHead& head, std::size_t stated) {
  std::size_t count = 1;
  for (const HeadRow& row : head.rows) {
    for (const std::string& word : row.cells) {
      if (word.starts_with('#')) break;
      if (std::ranges::count(word, ':') != 2) continue;
      const auto field = parse_number<std::size_t>(word.substr(0, word.find(':')));
      if (field && *field < kMaxFields) count = std::max(count, *field + 1);
    }
  }
  std::vector<std::string> names;
  while (names.size() < (stated != 0 ? stated : count))
    names.push_back(fmt::format("field{}", names.size()));
  return names;
}

std::vector<std::string> namespace_fields(const FileHead& head,
                                          const std::vector<std::string>& stated) {
  std::set<std::string> names;
  for (const std::string& name : stated) names.insert(field_of_namespace(name));
  for (const HeadRow& row : head.rows) {
    for (const std::string_view word : row.cells) {
      for (std::size_t bar = 0; (bar = word.find('|', bar)) != std::string_view::npos;) {
        const std::string_view rest = word.substr(++bar);
        names.insert(field_of_namespace(rest.substr(0, rest.find_first_of(":|"))));
      }
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace

Format find_format(const std::vector<HeadRow>& rows) {
  std::map<std::size_t, std::size_t> rows_by_colons;
  std::size_t all = 0;
  std::size_t with_bar = 0;
  std::size_t with_namespaces = 0;
  for (const HeadRow& row : rows) {
    const bool is_only_a_label = row.cells.size() == 1 && decimal_in(row.cells.front());
    if (row.cells.empty() || row.cells.front().starts_with('#') || is_only_a_label) continue;
    ++all;
    ++rows_by_colons[colons_in_features(row)];
    if (!has_early_bar(row)) continue;
    ++with_bar;
    if (has_namespaces(row)) ++with_namespaces;
  }
  if (2 * with_bar > all && 4 * with_namespaces > with_bar) return Format::kVowpalWabbit;
  if (rows_by_colons[1] + rows_by_colons[2] <= rows_by_colons[0]) return Format::kTable;
  return rows_by_colons[2] > rows_by_colons[1] ? Format::kLibffm : Format::kLibsvm;
}

Schema infer_sparse_schema(FileHead head, const ColumnFlags& flags) {
  const bool is_vowpal_wabbit = head.format == Format::kVowpalWabbit;
  require(flags.labels.empty() && flags.numeric.empty() && flags.categorical.empty() &&
              flags.multi_valued.empty() && flags.ignore.empty() &&
              (is_vowpal_wabbit || flags.weighted.empty()),
          "it is libsvm, libffm or Vowpal Wabbit, which have no columns for flags to name");
  require(flags.weight.empty() || (is_vowpal_wabbit && flags.weight == "importance"),
          "it has no columns for --weight to name, except that Vowpal Wabbit has 'importance'");
  require(flags.losses.size() <= 1, "it has one label, so --loss takes one value");
  std::erase_if(head.rows, [](const HeadRow& row) {
    return row.cells.empty() || row.cells[0].starts_with('#');
  });
  const auto lacks_label = [](const HeadRow& row) { return has_value(row.cells[0]); };
  require(is_vowpal_wabbit || !std::ranges::all_of(head.rows, lacks_label),
          "no line starts with a label. It is libsvm without labels, or a slot file such as "
          "PaddleRec's, whose words are slot:id. hotrow does not read slot files: convert it to "
          "Parquet or CSV, with a column for each slot");

  std::vector<std::string> fields{"features"};
  if (head.format == Format::kLibffm) fields = libffm_fields(head, flags.fields);
  if (is_vowpal_wabbit) fields = namespace_fields(head, flags.weighted);
  for (HeadRow& row : head.rows) row.cells[0] = row.cells[0].substr(0, row.cells[0].find('|'));
  // No canonical name has such a capital, so no namespace can take it.
  const char* const label = is_vowpal_wabbit ? "Label" : "label";
  Schema schema{head.format,
                {{label, Role::kLabel}},
                false,
                {infer_label_rule(head, 0, flags, flags.loss_of(0))}};
  if (!flags.weight.empty()) schema.columns.push_back({"Importance", Role::kWeight});
  for (const std::string& name : fields) schema.columns.push_back({name, Role::kWeightedIds});
  return schema;
}

}  // namespace hotrow::data
