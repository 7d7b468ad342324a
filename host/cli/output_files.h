// These checks keep what a command writes away from its inputs, and from other programs' files.

#pragma once

#include <string>
#include <string_view>

#include "host/cli/commands.h"

namespace hotrow::cli {

// Throws InvalidArgument if an output is one of the job's inputs or would become one, or if
// --curves or --report names a file that holds anything else.
void check_outputs(const TrainArguments& arguments);

// Throws InvalidArgument unless the page of --report could be written now.
void check_report_path(const std::string& path);
// A failure is logged, since the job's result must not be lost with its page.
void write_report_page(const std::string& path, std::string_view page);

// Returns whether writing to `path` could spoil anything, which it cannot for a pipe or a device.
bool has_contents(const std::string& path);

// Writes the file that `flag` names. Throws InvalidArgument if that fails, or if the file holds
// something else already.
void write_new_file(const std::string& flag, const std::string& path, std::string_view contents);

}  // namespace hotrow::cli
