#include "host/cli/completion.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>

namespace hotrow::cli {
namespace {

// Each holds branches of a `case` in the script. A command there is "hotrow checkpoint export",
// say.
struct Branches {
  std::string commands;
  std::string values;
  std::string words;
};

// CLI11 shows the choices of an option in its type, as in "{a,b}".
std::string choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t open = type.find('{');
  if (open == std::string::npos) return "";
  std::string choices = type.substr(open + 1, type.find('}') - open - 1);
  std::ranges::replace(choices, ',', ' ');
  return choices;
}

void add_branches(const CLI::App& app, const std::string& command, Branches& branches) {
  std::string options;
  for (const CLI::Option* const option : app.get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden from the help too.
    for (const std::string& name : option->get_lnames()) {
      options += " --" + name;
      if (option->get_items_expected_max() != 0)
        branches.values +=
            fmt::format("    '{} --{}') words='{}' ;;\n", command, name, choices_of(*option));
    }
  }
  std::string subcommands;
  for (const CLI::App* const each : app.get_subcommands({})) {
    subcommands += " " + each->get_name();
    branches.commands += fmt::format("|'{} {}'", command, each->get_name());
    add_branches(*each, command + " " + each->get_name(), branches);
  }
  branches.words += fmt::format("      '{0} -') words='{1}' ;;\n      '{0} '*) words='{2}' ;;\n",
                                command, options, subcommands);
}

}  // namespace

std::string completion_script(const CLI::App& program) {
  Branches branches;
  add_branches(program, program.get_name(), branches);
  // The branches of a subcommand come before its parent's, whose pattern would match it too.
  return fmt::format(R"sh(_hotrow() {{
  local command=hotrow word words current="${{COMP_WORDS[COMP_CWORD]}}"
  for word in "${{COMP_WORDS[@]:1:$((COMP_CWORD - 1))}}"; do
    case "$command $word" in {}) command="$command $word" ;; esac
  done
  case "$command ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}    *) case "$command ${{current:0:1}}" in
{}    esac ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
if [ -n "${{ZSH_VERSION-}}" ]; then autoload -U +X bashcompinit && bashcompinit; fi
complete -o default -F _hotrow hotrow)sh",
                     branches.commands.substr(1), branches.values, branches.words);
}

}  // namespace hotrow::cli
