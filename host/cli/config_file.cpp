#include "host/cli/config_file.h"

#include <CLI/CLI.hpp>
#include <toml++/toml.h>

#include <algorithm>
#include <span>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/text/line_reader.h"

namespace hotrow::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

bool is_flag(const std::string& word, const std::string& flag) {
  return word == flag || word.starts_with(flag + "=");
}

// Removes "--config FILE" from `words`, and returns the file if there is one.
std::optional<std::string> take_config_path(Words& words) {
  std::optional<std::string> path;
  for (auto word = words.begin(); word != words.end() && *word != "--";) {
    if (!is_flag(*word, "--config")) {
      ++word;
      continue;
    }
    require(!path, "--config can be given only once");
    const bool is_apart = *word == "--config" && word + 1 != words.end();
    path = is_apart ? word[1] : word->substr(std::min(word->size(), sizeof "--config"));
    require(!path->empty(), "--config needs a file");
    word = words.erase(word, word + (is_apart ? 2 : 1));
  }
  return path;
}

toml::table read_config(const std::string& path) {
  data::LineReader lines({path}, "");
  std::string text;
  while (const std::optional<std::string_view> line = lines.next()) {
    (text += *line) += '\n';
    require(text.size() <= kMaxConfigBytes, "{} is larger than the limit of 1 MiB", path);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const toml::source_position& at = error.source().begin;
    throw lines.error(at.line, fmt::format("column {} is not TOML, in which text takes quotes: {}",
                                           at.column, printable(error.description())));
  }
}

Words values_of(const toml::node& node, const std::string& origin) {
  const auto scalar = [&](const toml::node& value) -> std::string {
    if (const auto* const text = value.as_string()) return text->get();
    if (const auto* const whole = value.as_integer()) return fmt::to_string(whole->get());
    if (const auto* const real = value.as_floating_point()) return fmt::to_string(real->get());
    if (const auto* const truth = value.as_boolean()) return fmt::to_string(truth->get());
    throw InvalidArgument(origin + ": expected text, a number, true, false or a list of those");
  };
  Words values;
  if (const toml::array* const list = node.as_array()) {
    for (const toml::node& each : *list) values.push_back(scalar(each));
  } else {
    values.push_back(scalar(node));
  }
  require(std::ranges::count(values, "") == 0, "{}: a value is empty", origin);
  return values;
}

class ConfigWords {
 public:
  ConfigWords(const CLI::App& command, const Words& given, std::string path)
      : command_(command), given_(given), path_(std::move(path)) {
    const toml::table all = read_config(path_);
    for (const auto& [key, node] : all) {
      if (!node.is_table()) add(key, node);
    }
    // Sections only group the settings.
    for (const auto& [section, node] : all) {
      if (!node.is_table()) continue;
      for (const auto& [key, value] : *node.as_table()) add(key, value);
    }
  }

  Words flags;
  Words files;
  ConfigOrigins origins;

 private:
  bool is_given(const CLI::Option* option) const {
    return std::ranges::any_of(given_,
                               [&](const auto& word) { return is_flag(word, option->get_name()); });
  }

  void add(const toml::key& key, const toml::node& node) {
    const std::string origin = fmt::format("{}:{}", path_, key.source().begin.line);
    std::string flag = "--" + CLI::detail::to_lower(std::string(key.str()));
    std::ranges::replace(flag, '_', '-');
    const CLI::Option* const option = command_.get_option_no_throw(flag);
    require(
        flag == "--files" ||
            (option != nullptr && !option->get_group().empty() && flag != "--config"),
        "{}: there is no setting '{}'; they are 'files', and the options of hotrow train --help",
        origin, printable(key.str()));
    require(origins.emplace(flag, origin).second, "{}: '{}' is set twice", origin, flag.substr(2));
    Words values = values_of(node, origin);
    if (flag == "--files") {
      files = std::move(values);
    } else if (is_given(option) ||
               std::ranges::any_of(option->get_excludes(),
                                   [&](const CLI::Option* other) { return is_given(other); })) {
      origins.erase(flag);
    } else if (option->get_items_expected_max() == 0) {
      require(node.is_boolean(), "{}: '{}' takes true or false", origin, flag.substr(2));
      if (values.front() == "true") flags.push_back(flag);
    } else {
      if (node.is_boolean()) values = {values.front() == "true" ? "yes" : "no"};
      for (const std::string& value : values) flags.push_back(fmt::format("{}={}", flag, value));
    }
  }

  const CLI::App& command_;
  const Words& given_;
  std::string path_;
};

// Whether some word is neither an option nor the value of one.
bool names_files(const CLI::App& command, const Words& words) {
  int values_left = 0;
  for (const std::string& word : std::span(words).subspan(1)) {
    if (word.starts_with("--")) {
      const std::size_t equals = word.find('=');
      const CLI::Option* const option = command.get_option_no_throw(word.substr(0, equals));
      values_left =
          option != nullptr && equals == std::string::npos && option->get_items_expected_max() != 0
              ? 1
              : 0;
      if (option != nullptr && option->get_allow_extra_args())
        values_left = static_cast<int>(words.size());
    } else if (values_left-- == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace

ConfigOrigins expand_config(const CLI::App& command, Words& words) {
  const std::optional<std::string> path = take_config_path(words);
  if (!path) return {};
  ConfigWords config(command, words, *path);
  const bool has_files = names_files(command, words);
  words.insert(std::ranges::find(words, "--"), config.flags.begin(), config.flags.end());
  if (!has_files) words.insert(words.begin() + 1, config.files.begin(), config.files.end());
  return std::move(config.origins);
}

void throw_if_from_config(const ConfigOrigins& origins, const std::string& error) {
  const auto found = origins.find(error.substr(0, error.find_first_of(": ")));
  if (found != origins.end()) throw InvalidArgument(found->second + ": " + error);
}

}  // namespace hotrow::cli
