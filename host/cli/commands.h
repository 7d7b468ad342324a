// Each command of the program has a struct of its arguments, and a run() that takes it.

#pragma once

#include <string>
#include <variant>
#include <vector>

#include "host/bench/measurement.h"
#include "host/checkpoint/exchange/safetensors.h"
#include "host/data/column_flags.h"
#include "host/job/process.h"
#include "host/train/settings.h"
#include "hotrow/server.h"

namespace hotrow::cli {

inline constexpr int kSucceeded = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongInput = 2;

struct TrainArguments : job::Options {
  // The settings' files and schema are set from the three fields below, once the job starts.
  train::Settings settings;
  std::vector<std::string> train_paths;
  std::vector<std::string> test_paths;
  data::ColumnFlags columns;
  bool json = false;
  // The file from which a worker of a local job learns its inputs and their schema.
  std::string shared_data;
};

struct BenchArguments : job::Layout {
  bench::Workload workload;
  bench::Schedule schedule;
  // Where to write the first worker's batches, if anywhere.
  std::string batches_file;
  // The addresses of servers that are already running.
  std::vector<std::string> connect;
  bool json = false;
};

struct ServeArguments : ServerOptions {
  // The "host:port" at which to serve metrics over HTTP, if any.
  std::string metrics;
  job::ClusterFlags cluster;
  // How long the job's chief may take to answer.
  Duration timeout = std::chrono::seconds(60);
  // Whether --shard and --listen were given.
  bool has_shard = false;
  bool has_address = false;
  // The launcher sets this, so that the server ends with its standard input and not on a signal.
  bool until_input_ends = false;
};

struct LaunchArguments : job::Layout {
  std::vector<std::string> command;
};

struct StatusArguments {
  std::vector<std::string> addresses;
  // Rates and quantiles are measured over this time.
  Duration interval = std::chrono::seconds(1);
  Duration timeout = std::chrono::seconds(5);
  bool json = false;
};

struct PredictArguments {
  Math math = Math::kTensorFloat32;
  std::string checkpoint;
  std::vector<std::string> files;
  data::TextOptions text;
  std::string device = "auto";
  int threads = 0;
  std::uint32_t batch_size = 1024;
  // With a "host:port" to listen on, it serves the model over HTTP and has no files.
  std::string listen;
  std::string name = "model";
  bool follow = false;
};

struct CheckpointArguments {
  enum class Action : std::uint8_t { kInspect, kVerify, kExport, kImport };
  Action action = Action::kInspect;
  std::string source;
  std::string destination;
  bool json = false;
  checkpoint::ElementType dtype = checkpoint::ElementType::kF32;
  // These two are as in checkpoint::ImportOptions.
  std::string table;
  std::string keys;
};

struct DoctorArguments {
  bool json = false;
};

// Nothing is left to run, because the command line asked for help or was wrong.
struct Exit {
  int status = kSucceeded;
};

using Arguments =
    std::variant<Exit, TrainArguments, BenchArguments, DoctorArguments, ServeArguments,
                 PredictArguments, CheckpointArguments, LaunchArguments, StatusArguments>;
Arguments parse_arguments(int argc, const char* const* argv);

// Each returns the exit status, or throws.
inline int run(Exit exit) { return exit.status; }
int run(const TrainArguments& given);
int run(const BenchArguments& arguments);
int run(const DoctorArguments& arguments);
int run(const ServeArguments& arguments);
int run(const PredictArguments& arguments);
int run(const CheckpointArguments& arguments);
int run(const LaunchArguments& arguments);
int run(const StatusArguments& arguments);

// Writes results to standard output, with every control character but the line break escaped. A
// name that must stay on its line needs printable() too. Throws if they cannot be delivered.
void print_line(const std::string& line);
// Does the same with nothing escaped, for what the user's own program has printed.
void print_raw_line(const std::string& line);

}  // namespace hotrow::cli
