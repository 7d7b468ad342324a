#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "host/data/sample.h"

namespace hotrow::data {

// The key of an empty categorical field, which no hexadecimal id can be.
inline constexpr Key kMissingKey = -1;

// Parses a line of Criteo's format: a 0 or 1 label, 13 counts and 26 hexadecimal ids, separated by
// tabs. A count x becomes log(1 + x), with empty and negative ones taken as 0. Throws
// InvalidArgument, naming the column.
Sample parse_criteo_line(std::string_view line);

// Where labels are optional, a file may leave them empty, or leave their column out.
enum class Labels : std::uint8_t { kRequired, kOptional };

// The files' samples in order. Errors name the file and line.
std::unique_ptr<SampleSource> read_criteo(std::vector<std::string> paths,
                                          Labels labels = Labels::kRequired);

// Throws unless each file starts with a sample, so that a wrong name costs no training time.
void check_criteo_files(const std::vector<std::string>& paths, Labels labels = Labels::kRequired);

}  // namespace hotrow::data
