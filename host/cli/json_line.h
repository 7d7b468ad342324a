// With --json, a command prints its result as one line of JSON.

#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace hotrow::cli {

using Json = nlohmann::ordered_json;

// A file's name need not be UTF-8, so bytes that are not get replaced. The result is ASCII, since
// JSON would otherwise leave some control characters as they are.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace hotrow::cli
