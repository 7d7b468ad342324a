#pragma once

#include <map>
#include <string>
#include <vector>

#include "host/cli/option_groups.h"

namespace hotrow::cli {

// "file:line", by flag.
using ConfigOrigins = std::map<std::string, std::string>;

// Replaces any "--config FILE" among a command's `words`, of which its name is the first, with the
// file's settings that the other words leave open. Throws InvalidArgument, naming the line.
ConfigOrigins expand_config(const CLI::App& command, std::vector<std::string>& words);

// Throws if that error of CLI11's starts with a flag that came from the file.
void throw_if_from_config(const ConfigOrigins& origins, const std::string& error);

}  // namespace hotrow::cli
