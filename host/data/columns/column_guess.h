// These functions guess a column's role from its cells, and check that guess as more are read.

#pragma once

#include <functional>
#include <optional>
#include <string>

#include "host/data/columns/column_evidence.h"
#include "host/data/columns/file_head.h"
#include "host/data/text_column.h"

namespace hotrow::data {

// What is known of a column besides its cells.
struct ColumnContext {
  std::string name;
  StatedType type = StatedType::kNone;
  Decimal mark = Decimal::kUnstated;
  // A mark that makes a list wherever it occurs.
  std::optional<char> multi_separator{};
  std::uint32_t vector_width = 0;
};

struct ColumnGuess {
  Column column;
  // If the cells leave the role open, this says why, in words that follow the column's title.
  std::string doubt{};
  // The position of a cell that shows the role or the doubt.
  std::optional<std::size_t> example{};
};

ColumnGuess guess_column(Cells cells, const ColumnContext& context);
// Returns the column for a role that a flag gives. The cells may still show how lists are written.
Column given_column(Role role, Cells cells, const ColumnContext& context);

bool is_criteo_name(const std::string& name, char letter);

// Returns whether any cell has a character that the column watches for. It is quick enough to run
// on all of the data.
bool casts_doubt(const Column& column, const TextColumn& cells);

// Throws InvalidArgument if these later cells show that the column's role was guessed wrongly. The
// message starts with what `place_of` returns for the position of one such cell.
void check_guess(const Column& column, const TextColumn& later, Decimal mark,
                 const std::function<std::string(std::size_t)>& place_of);

}  // namespace hotrow::data
