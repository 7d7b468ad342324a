#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "host/core/deadline.h"
#include "host/train/settings.h"
#include "hotrow/server.h"

namespace hotrow::cli {

inline constexpr int kSucceeded = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongInput = 2;

struct TrainArguments {
  train::Settings settings;
  std::string device = "auto";
  int threads = 0;
  int servers = 0;
  int workers = 1;
  Updates updates = Updates::kSync;
  Duration timeout = std::chrono::seconds(60);
  bool json = false;

  // What followed "train" on the command line, from which workers are started.
  std::vector<std::string> words;
  // Set in such a worker.
  std::optional<int> rank;
};

// Parsing has dealt with the command line: it asked for help, or was wrong.
struct Exit {
  int status = kSucceeded;
};

using Arguments = std::variant<Exit, TrainArguments, ServerOptions>;
Arguments parse_arguments(int argc, const char* const* argv);

// Each returns the exit status, or throws.
inline int run(Exit exit) { return exit.status; }
int run(const TrainArguments& arguments);
int run(const ServerOptions& options);

// Writes a line of results to standard output. Throws if it cannot be delivered.
void print_line(const std::string& line);

}  // namespace hotrow::cli
