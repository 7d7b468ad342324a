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

// A table may have bars too, between its cells or within one. So the first bar must come soon after
// a label, and be followed by words that no table would have there.
bool is_vowpal_wabbit(const HeadRow& row) {
  const auto end = row.cells.end();
  const auto bar = std::ranges::find_if(row.cells, has_bar);
  if (end - bar < 2 || bar - row.cells.begin() > 3) return false;
  const std::string& first = row.cells.front();
  if (!first.starts_with('|') && !decimal_in(first.substr(0, first.find('|')))) return false;
  const std::string_view name = std::string_view(*bar).substr(bar->find('|') + 1);
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (bar->starts_with('|') && !name.empty()) return true;
  if (has_value(bar[1]) && !has_bar(bar[1])) return std::ranges::all_of(name, is_in_name);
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
  std::map<Format, std::size_t> votes;
  for (const HeadRow& row : rows) {
    const bool is_only_a_label = row.cells.size() == 1 && decimal_in(row.cells.front());
    if (row.cells.empty() || row.cells.front().starts_with('#') || is_only_a_label) continue;
    const std::size_t colons = colons_in_features(row);
    const Format by_colons = colons == 1   ? Format::kLibsvm
                             : colons == 2 ? Format::kLibffm
                                           : Format::kTable;
    ++votes[is_vowpal_wabbit(row) ? Format::kVowpalWabbit : by_colons];
  }
  if (votes.empty()) return Format::kTable;
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

Schema infer_sparse_schema(FileHead head, const ColumnFlags& flags) {
  const bool has_namespaces = head.format == Format::kVowpalWabbit;
  require(flags.label.empty() && flags.numeric.empty() && flags.categorical.empty() &&
              flags.multi_valued.empty() && flags.ignore.empty() &&
              (has_namespaces || flags.weighted.empty()),
          "it is libsvm, libffm or Vowpal Wabbit, which have no columns for flags to name");
  std::erase_if(head.rows, [](const HeadRow& row) {
    return row.cells.empty() || row.cells[0].starts_with('#');
  });
  const auto lacks_label = [](const HeadRow& row) { return has_value(row.cells[0]); };
  require(has_namespaces || !std::ranges::all_of(head.rows, lacks_label),
          "no line starts with a label. It is libsvm without labels, or a slot file such as "
          "PaddleRec's, whose words are slot:id. hotrow does not read slot files: convert it to "
          "Parquet or CSV, with a column for each slot");

  std::vector<std::string> fields{"features"};
  if (head.format == Format::kLibffm) fields = libffm_fields(head, flags.fields);
  if (has_namespaces) fields = namespace_fields(head, flags.weighted);
  for (HeadRow& row : head.rows) row.cells[0] = row.cells[0].substr(0, row.cells[0].find('|'));
  // No canonical name has such a capital, so no namespace can take it.
  const char* const label = has_namespaces ? "Label" : "label";
  Schema schema{head.format, {{label, Role::kLabel}}, false, infer_label_rule(head, 0, flags)};
  for (const std::string& name : fields) schema.columns.push_back({name, Role::kWeightedIds});
  return schema;
}

}  // namespace hotrow::data
