// These are the keys that `hotrow train` gives the ids in a data file, for looking up its tables.

#pragma once

#include <string>
#include <vector>

#include "hotrow/types.h"

namespace hotrow {

struct KeyOptions {
  // Set it for a column that was read as hexadecimal, as those of Criteo's logs are.
  bool hexadecimal = false;
};

// Returns the key of each cell's text. A whole number is its own key, an empty cell has the key of
// a missing id, and other text is hashed. Throws InvalidArgument for text that cannot be an id.
std::vector<Key> keys_of(const std::vector<std::string>& texts, const KeyOptions& options = {});

}  // namespace hotrow
