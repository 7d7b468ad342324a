// ListEvidence says whether some cells of one column hold lists, and of what.

#pragma once

#include <cstdint>
#include <optional>

#include "host/data/columns/column_evidence.h"

namespace hotrow::data {

// Any of these may join the items of a list. The last is Hive's.
inline constexpr std::string_view kListMarks = "|&^;, \x02";

struct ListEvidence {
  enum class Items : std::uint8_t {
    kIds,
    // These are numbers, and some have fractions or are printed as floats.
    kNumbers,
    // These are id:number, and some of the numbers have fractions.
    kWeightedIds,
    // These are id:number with whole numbers, which could be weights or part of the ids.
    kPairs,
  };

  char separator = '|';
  Items items = Items::kIds;
  std::uint32_t longest = 0;
  bool has_fractions = false;
  // The position of a cell that shows it.
  std::size_t example = 0;
};

// Returns nothing unless the cells are lists. `certain` is a mark that makes a list wherever it
// occurs. Any other makes one only if cutting at it explains the cells.
std::optional<ListEvidence> find_lists(Cells cells, std::optional<char> certain);

// For cells that the user has called lists, any mark will do that cuts them into codes.
std::optional<ListEvidence> find_lists_of_codes(Cells cells);

// Describes the cells as lists that are joined by `separator`, whether they look it or not.
ListEvidence as_lists(Cells cells, char separator);

}  // namespace hotrow::data
