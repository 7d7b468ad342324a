// `hotrow train --config` reads a TOML file by turning its settings into command-line words.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "host/cli/option_groups.h"

namespace hotrow::cli {

// Maps each flag from the file to its "file:line".
using ConfigOrigins = std::map<std::string, std::string>;

// Replaces any "--config FILE" among a command's `words`, of which its name is the first, with the
// file's settings that the other words leave open. Throws InvalidArgument, naming the line.
ConfigOrigins expand_config(const CLI::App& command, std::vector<std::string>& words);

// Throws InvalidArgument, naming the line, if CLI11's `error` starts with a flag from the file.
void throw_if_from_config(const ConfigOrigins& origins, const std::string& error);

}  // namespace hotrow::cli
