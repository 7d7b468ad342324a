// Each function adds an option that takes one kind of value, such as a number or a path.

#pragma once

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "host/base/deadline.h"
#include "host/base/text.h"

namespace hotrow::cli {

// Takes only decimals: CLI11 would read 010 as eight, and wrap a negative into an unsigned number.
template <class Number, class Store>
CLI::Option* add_number(CLI::App& app, const std::string& name, const std::string& help, Number low,
                        Number high, Store store) {
  const auto parse = [=](const std::string& text) {
    const std::optional<Number> value = parse_number<Number>(text);
    if (!value || !(*value >= low && *value <= high)) {
      throw CLI::ValidationError(
          name, fmt::format("expected a {}number from {} to {}, not '{}'",
                            std::is_integral_v<Number> ? "whole " : "", low, high, text));
    }
    store(*value);
  };
  return app.add_option_function<std::string>(name, parse, help)
      ->type_name(std::is_integral_v<Number> ? "N" : "X");
}

template <class Number>
CLI::Option* add_number(CLI::App& app, const std::string& name, Number& target,
                        const std::string& help, std::type_identity_t<Number> low,
                        std::type_identity_t<Number> high = std::numeric_limits<Number>::max()) {
  return add_number(app, name, help, low, high, [&target](Number value) { target = value; })
      ->default_str(fmt::to_string(target));
}

template <class Value>
void add_choice(CLI::App& app, const std::string& name, Value& target, const std::string& help,
                const std::map<std::string, Value>& choices) {
  CLI::Option* const option = app.add_option_function<std::string>(
      name, [&target, choices](const std::string& text) { target = choices.at(text); }, help);
  option->transform(CLI::IsMember(choices, CLI::ignore_case))->type_name("");
  for (const auto& [text, value] : choices) {
    if (value == target) option->default_str(text);
  }
}

inline void add_json_flag(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print the result as one JSON object");
}

// Refuses an empty value, which is what an unset shell variable gives and must not mean "none".
inline CLI::Option* add_path(CLI::App& app, const std::string& name, std::string& target,
                             const std::string& help) {
  const CLI::Validator not_empty(
      [](const std::string& text) { return text.empty() ? "it is empty" : ""; }, "");
  return app.add_option(name, target, help)->check(not_empty)->type_name("PATH");
}

inline void add_seconds(CLI::App& app, const std::string& name, Duration& target,
                        const std::string& help) {
  add_number(app, name, help, 0.001, 1e7, [&target](double seconds) {
    target = Duration(std::llround(seconds * 1000));
  })->default_str(fmt::to_string(target.count() / 1000));
}

}  // namespace hotrow::cli
