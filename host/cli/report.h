// These turn results into what the program prints.

#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "host/cli/commands.h"
#include "host/train/trainer.h"

namespace hotrow::cli {

std::string format_report(const train::Report& report, const TrainArguments& arguments);

// With --json, a command prints its result as one line of JSON.
using Json = nlohmann::ordered_json;

// A file's name need not be UTF-8, so bytes that are not get replaced. The result is ASCII, since
// JSON would otherwise leave some control characters as they are.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace hotrow::cli
