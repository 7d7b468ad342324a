#include "host/data/columns/column_guess.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/data/columns/list_evidence.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// Whole numbers with no more values than this lose nothing as ids, however few rows there are.
constexpr std::size_t kFewValues = 32;
constexpr std::string_view kNonzeroDigits = "123456789";

bool suggests_ids(const std::string& name) {
  const bool is_a_word = name.ends_with("paid") || name.ends_with("bid");
  return is_criteo_name(name, 'C') || (name.ends_with("id") && !is_a_word) || name == "user" ||
         name == "item";
}

// Returns those of the marks of lists, and of `more`, that none of the cells has.
std::string unseen_marks(Cells cells, const char* more = "") {
  std::string marks = std::string(kListMarks) + "[:" + more;
  std::erase_if(marks, [&](char mark) {
    return std::ranges::any_of(cells, [&](auto cell) { return cell.find(mark) != cell.npos; });
  });
  return marks;
}

Column list_column(Role role, const ListEvidence& seen, Cells cells, const ColumnContext& context) {
  Column column{context.name, role, {seen.separator}};
  if (role == Role::kVector) {
    column.width = std::max({1U, seen.longest, context.vector_width});
  } else {
    column.watched = unseen_marks(cells, ".");
  }
  return column;
}

bool holds_numbers(const ListEvidence& seen, const ColumnContext& context) {
  return seen.has_fractions || !suggests_ids(context.name);
}

ColumnGuess guess_list(const ListEvidence& seen, Cells cells, const ColumnContext& context) {
  using enum ListEvidence::Items;
  Role role = Role::kIds;
  if (seen.items == kWeightedIds) role = Role::kWeightedIds;
  if (seen.items == kNumbers && holds_numbers(seen, context)) role = Role::kVector;
  ColumnGuess guess{list_column(role, seen, cells, context), "", seen.example};
  // "ios:15.8" is one id, and in "a:1|b:2" the numbers may belong to the ids.
  if (seen.items == kPairs || (seen.items == kWeightedIds && seen.longest == 1)) {
    guess.doubt = fmt::format("has pairs, which are ids with {} and id:weight with --weighted",
                              seen.longest == 1 ? "--categorical" : "--multi-valued");
  }
  return guess;
}

// Returns how the cells spell true and false, or nothing unless that is all that they hold.
std::optional<Spelling> booleans_in(Cells cells) {
  for (const Spelling spelling : {Spelling::kLower, Spelling::kTitle, Spelling::kUpper}) {
    const auto is_one = [&](std::string_view cell) {
      return cell == spelled(true, spelling) || cell == spelled(false, spelling);
    };
    const auto count = std::ranges::count_if(cells, is_one);
    if (count != 0 && count + std::ranges::count_if(cells, means_missing) == std::ssize(cells))
      return spelling;
  }
  return std::nullopt;
}

ColumnGuess guess_single(Cells cells, const ColumnContext& context) {
  const ColumnEvidence seen(cells, context.mark);
  ColumnGuess number{{context.name, Role::kNumber}, "", seen.first_fraction};
  ColumnGuess id{{.name = context.name, .role = Role::kId, .watched = unseen_marks(cells)}};
  // Whoever stored whole numbers or dates as text has not meant them as amounts.
  const auto doubtful = [&](std::string doubt, std::optional<std::size_t> example) {
    if (context.type == StatedType::kWholeReal) return number;
    return context.type == StatedType::kText
               ? id
               : ColumnGuess{{context.name}, std::move(doubt), example};
  };
  id.column.booleans = booleans_in(cells);
  if (seen.first_text) {
    const bool is_text = 2 * (seen.numbers + seen.near_numbers) < seen.values;
    if (is_text || seen.hashes == seen.values || suggests_ids(context.name)) return id;
    if (seen.fractions != 0) return number;  // The reader names each cell that is not.
    return doubtful("is nearly numbers", seen.first_text);
  }
  if (seen.fractions != 0 || is_criteo_name(context.name, 'I')) return number;
  id.column.watched += ".eE";
  if (suggests_ids(context.name)) return id;
  if (context.type == StatedType::kReal) return number;
  // Zeros and empty cells say nothing of what is to come.
  if (seen.zeros == seen.values) id.column.watched += kNonzeroDigits;
  const bool repeats = seen.distinct <= std::max(kFewValues, seen.values / 2);
  const bool is_a_time = context.name.find("time") != std::string::npos;
  if (repeats && !is_a_time) return id;
  return doubtful(fmt::format("has {} different whole numbers in {} rows, which could be ids, "
                              "amounts or times",
                              seen.distinct, seen.values),
                  std::nullopt);
}

// RecBole joins its lists by spaces, and Parquet's are shown in brackets.
ListEvidence stated_lists(Cells cells, const ColumnContext& context) {
  const bool are_printed = std::ranges::any_of(cells, is_in_brackets);
  const bool are_joined = !are_printed && std::ranges::count(cells, "") != std::ssize(cells);
  return as_lists(cells, are_joined ? ' ' : context.multi_separator.value_or('|'));
}

std::string flag_for(const Column& column) {
  if (column.is_number()) return "--numeric";
  const char* const flag = column.role == Role::kIds ? "--multi-valued" : "--weighted";
  if (column.list.separator == '|') return flag;
  return fmt::format("{} and --multi-separator {}", flag, shown({&column.list.separator, 1}));
}

}  // namespace

bool is_criteo_name(const std::string& name, char letter) {
  return name.starts_with(letter);  // Canonical names have no capitals but Criteo's.
}

ColumnGuess guess_column(Cells cells, const ColumnContext& context) {
  switch (context.type) {
    case StatedType::kId:
      return {given_column(Role::kId, cells, context)};
    case StatedType::kNumber:
      return {{context.name, Role::kNumber}};
    case StatedType::kIdList: {
      const bool has_weights =
          stated_lists(cells, context).items == ListEvidence::Items::kWeightedIds;
      return {given_column(has_weights ? Role::kWeightedIds : Role::kIds, cells, context)};
    }
    case StatedType::kNumberList: {
      const bool are_ids = !holds_numbers(stated_lists(cells, context), context);
      return {given_column(are_ids ? Role::kIds : Role::kNumber, cells, context)};
    }
    default:
      const std::optional<ListEvidence> lists = find_lists(cells, context.multi_separator);
      return lists ? guess_list(*lists, cells, context) : guess_single(cells, context);
  }
}

Column given_column(Role role, Cells cells, const ColumnContext& context) {
  Column column{context.name, role};
  if (role == Role::kId) column.booleans = booleans_in(cells);
  if (role != Role::kNumber && !column.is_bag()) return column;
  const bool is_stated = context.type >= StatedType::kIdList;
  std::optional<ListEvidence> seen =
      is_stated ? stated_lists(cells, context) : find_lists(cells, context.multi_separator);
  if (!seen && column.is_bag()) seen = find_lists_of_codes(cells);
  // A mark between whole numbers may well be a stray one within a single number.
  const bool is_vector = seen && (is_stated || seen->items == ListEvidence::Items::kNumbers ||
                                  seen->separator == context.multi_separator);
  if (role == Role::kNumber && !is_vector) return column;
  column = list_column(role == Role::kNumber ? Role::kVector : role,
                       seen.value_or(ListEvidence{context.multi_separator.value_or('|')}), cells,
                       context);
  if (is_stated) column.watched.clear();
  // The flag has said what the items are.
  std::erase_if(column.watched, [](char c) { return c == ':' || c == '.'; });
  return column;
}

bool casts_doubt(const Column& column, const TextColumn& cells) {
  const std::string& watched = column.watched;
  const auto has_one = [&](std::string_view text) {
    return std::ranges::any_of(watched,
                               [&](char c) { return text.find(c) != std::string_view::npos; });
  };
  if (!has_one(cells.text())) return false;
  for (std::size_t cell = 0; cell < cells.size(); ++cell) {
    const std::string_view text = without_zero_fraction(cells[cell]);
    if (text.find_first_of(watched) != std::string_view::npos) return true;
  }
  return false;
}

void check_guess(const Column& column, const TextColumn& later, Decimal mark,
                 const std::function<std::string(std::size_t)>& place_of) {
  if (!casts_doubt(column, later)) return;
  std::vector<std::string_view> cells;
  while (cells.size() < later.size()) cells.push_back(later[cells.size()]);
  const auto watches = [&](char c) { return column.watched.find(c) != std::string::npos; };
  const bool has_new_bar = watches('|') && later.text().find('|') != std::string_view::npos;
  const ColumnGuess now = guess_column(
      cells, {column.name, StatedType::kNone, mark, has_new_bar ? '|' : column.list.separator});
  const auto error = [&](const std::string& finding, const std::string& flags) {
    const std::size_t example = now.example.value_or(0);
    return InvalidArgument(fmt::format(
        "{} {}{}, unlike the first rows of training; say what it is with {}", place_of(example),
        finding, now.example ? ", such as " + shown(cells[example]) : "", flags));
  };
  if (column.is_bag()) {
    const bool gains_weights =
        watches(':') && now.column.role == Role::kWeightedIds && column.role != Role::kWeightedIds;
    if (gains_weights) throw error("has weights", flag_for(now.column) + ", or --multi-valued");
    if (watches('.') && now.column.role == Role::kVector)
      throw error("has lists of numbers", "--numeric and --vector-width, or --multi-valued");
    if (now.column.is_bag() && now.column.list.separator != column.list.separator)
      throw error("has lists that are joined by another mark",
                  flag_for(now.column) + ", and keep to one mark");
  } else if (now.column.is_list()) {
    throw error("has lists", flag_for(now.column) + ", or --categorical");
  } else if (now.column.is_number() && watches('.')) {
    throw error("has fractions", "--numeric or --categorical");
  } else if (!now.doubt.empty() && watches(kNonzeroDigits.front())) {
    throw error(now.doubt, "--numeric, --categorical or --ignore");
  }
}

}  // namespace hotrow::data
