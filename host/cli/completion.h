// This header makes the shell's completion of the program's commands, options and choices.

#pragma once

#include <string>

namespace CLI {
class App;
}

namespace hotrow::cli {

// Returns a script for bash or zsh to source. Where it has nothing to offer, they complete files.
std::string completion_script(const CLI::App& program);

}  // namespace hotrow::cli
