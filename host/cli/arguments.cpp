#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "host/checkpoint/checkpoint.h"
#include "host/cli/commands.h"
#include "host/core/parse.h"

namespace hotrow::cli {
namespace {

constexpr int kMaxProcesses = 256;
constexpr std::uint32_t kMaxBatchSize = 1 << 20;

// Decimal only: CLI11 would read 010 as eight, and wrap a negative number into an unsigned one.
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
  option->check(CLI::IsMember(choices))->type_name("");
  for (const auto& [text, value] : choices) {
    if (value == target) option->default_str(text);
  }
}

void add_json_flag(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print the result as one JSON object");
}

// An empty one is what an unset shell variable gives, and must not mean "none".
CLI::Option* add_path(CLI::App& app, const std::string& name, std::string& target,
                      const std::string& help) {
  const CLI::Validator not_empty(
      [](const std::string& text) { return text.empty() ? "it is empty" : ""; }, "");
  return app.add_option(name, target, help)->check(not_empty)->type_name("PATH");
}

void add_seconds(CLI::App& app, const std::string& name, Duration& target,
                 const std::string& help) {
  add_number(app, name, help, 0.001, 1e7, [&target](double seconds) {
    target = Duration(std::llround(seconds * 1000));
  })->default_str(fmt::to_string(target.count() / 1000));
}

void add_device_options(CLI::App& app, std::string& device, int& threads) {
  app.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  add_number(app, "--threads", threads, "Threads for tables on the CPU, in each process; 0 chooses",
             0, 256);
}

void add_memory_options(CLI::App& app, std::size_t& memory, std::size_t& host_memory) {
  const auto add_size = [&](const char* name, std::size_t& target, const char* help) {
    const CLI::Validator not_negative(
        [](const std::string& text) {
          return text.starts_with('-') ? "it cannot be negative" : "";
        },
        "");
    return app.add_option(name, target, help)
        ->transform(CLI::AsSizeValue(false).description(""))
        ->transform(not_negative)
        ->type_name("SIZE");
  };
  auto* const budget =
      add_size("--memory", memory, "The most that a shard may take: 512M or 40G, say");
  add_size("--host-memory", host_memory, "Pinned host memory for the rows that do not fit in that")
      ->needs(budget);
}

void add_policy_options(CLI::App& app, RowPolicy& policy) {
  add_choice(app, "--row-precision", policy.precision, "Of the tables' weights",
             train::precision_names());
  add_choice(app, "--eviction", policy.eviction, "Which rows a full table gives up",
             train::eviction_names());
  add_number(app, "--max-rows", policy.max_rows, "The most rows in each table; 0 for no limit", 0);
  add_number(app, "--expiry-steps", policy.expiry_steps,
             "Remove rows unused for this long; 0 never", 0, kMaxExpirySteps);
  add_number(app, "--admission", policy.admission, "Steps in which an id must come up to get a row",
             1, Usage::kMaxPulls);
}

void add_model_options(CLI::App& app, train::Settings& settings) {
  add_choice(app, "--model", settings.model, "The model", train::model_names());
  add_number(app, "--dim", settings.dim, "Floats in an embedding vector", 1, kMaxDim);
  add_number(app, "--batch-size", settings.batch_size, "Samples per step, over all workers", 1,
             kMaxBatchSize);
  add_number(app, "--epochs", "Passes over the data; by default 4 for lr, and otherwise 1", 1U,
             1'000'000U, [&](std::uint32_t epochs) { settings.epochs = epochs; });
  add_choice(app, "--optimizer", settings.optimizer, "For the tables; dense weights use Adam",
             train::optimizer_names());
  add_number(app, "--lr", "The tables' learning rate; the default suits the model and optimizer",
             0.0, 1e30, [&](double lr) { settings.lr = lr; });
  add_number(app, "--dense-lr", "The dense weights' learning rate; the default suits the model",
             0.0, 1e30, [&](double lr) { settings.dense_lr = lr; });
  add_number(app, "--weight-decay", settings.weight_decay, "Adds this times a row to its gradient",
             0, 1e30);
  add_number(app, "--warmup-steps", settings.warmup_steps, "Updates over which both rates rise", 0);
  add_choice(app, "--decay", settings.decay, "How both rates then fall to 0", train::decay_names());
  add_number(app, "--decay-steps", settings.decay_steps, "Updates over which they fall", 0);
  add_choice(app, "--dense", settings.dense, "Where the dense weights are updated",
             train::dense_mode_names());
  add_number(app, "--dense-pull-steps", settings.dense_pull_steps,
             "Steps from one pull of the dense weights to the next", 1);
  add_number(app, "--seed", settings.seed, "Decides initial weights and the order of samples", 0);
  add_number(app, "--shuffle-buffer", settings.shuffle_buffer,
             "Samples held for shuffling; 1 keeps the files' order", 1);
  add_number(app, "--log-steps", settings.log_steps, "Steps in each reported training loss", 1);
}

void add_layout_options(CLI::App& app, JobLayout& layout) {
  add_device_options(app, layout.device, layout.threads);
  add_memory_options(app, layout.memory, layout.host_memory);
  add_number(app, "--servers", layout.servers,
             "Server processes; with 0, each worker holds a shard", 0, kMaxProcesses);
  add_number(app, "--workers", layout.workers, "Workers", 1, kMaxProcesses);
  add_choice(app, "--updates", layout.updates, "When shards apply a push", update_names());
  add_number(app, "--grads-to-wait", "Pushes in a quorum; by default, one for each worker", 1,
             kMaxProcesses, [&](int count) { layout.grads_to_wait = count; });
  add_number(app, "--version-tolerance", layout.version_tolerance,
             "How many updates old a push to a quorum may be", 0);
  app.add_flag("--staleness-modulation", layout.staleness_modulation,
               "Divide the rate of an async push by its age");
  add_choice(app, "--payload", layout.payload, "The precision at which rows and gradients travel",
             train::precision_names());
  add_seconds(app, "--timeout", layout.timeout, "Seconds that a process may wait for another");
}

void add_checkpoint_options(CLI::App& app, train::CheckpointSettings& wanted) {
  auto* const folder = add_path(app, "--checkpoint-dir", wanted.folder,
                                "Save here, and resume from the newest whole checkpoint here");
  add_number(app, "--checkpoint-steps", wanted.steps, "Also save every N steps", 0)->needs(folder);
  add_number(app, "--checkpoint-minutes", "The longest to train without saving", 0.0001, 1e5,
             [&](double minutes) { wanted.interval = Duration(std::llround(minutes * 60'000)); })
      ->default_str(fmt::to_string(wanted.interval.count() / 60'000))
      ->needs(folder);
  add_number(app, "--checkpoint-keep", "The newest checkpoints to keep, 3 by default; 0 keeps all",
             0U, ~0U, [&](std::uint32_t count) { wanted.keep = count; })
      ->needs(folder);
  add_number(app, "--checkpoint-increments", wanted.increments,
             "Incremental checkpoints after each full one", 0, checkpoint::kMaxIncrements)
      ->needs(folder);
  add_path(app, "--warm-start", wanted.warm_start,
           "Start from this checkpoint's weights and optimizer state");
}

void add_metrics_option(CLI::App& app, std::string& address) {
  add_path(app, "--metrics", address, "Serve a shard's /metrics and /healthz there, to anyone")
      ->type_name("HOST:PORT");
}

void add_cluster_options(CLI::App& app, ClusterFlags& cluster) {
  add_path(app, "--chief", cluster.chief, "Where the job's chief is, if no launcher says")
      ->type_name("HOST:PORT");
  add_path(app, "--interface", cluster.interface, "By default, the one that leads to the chief")
      ->type_name("NAME");
  add_seconds(app, "--join-timeout", cluster.patience,
              "Seconds that a job waits for a process to start, or to be restarted");
}

void add_role_options(CLI::App& app, TrainArguments& arguments) {
  ClusterFlags& cluster = arguments.cluster;
  auto* const role = app.add_option("--role", cluster.role, "This process's, if no launcher says")
                         ->check(CLI::IsMember({"chief", "server", "worker"}))
                         ->type_name("");
  add_number(app, "--index", "Which server or worker it is, counting from 0", 0, kMaxProcesses,
             [&](int index) { cluster.index = index; })
      ->needs(role);
  add_number(app, "--min-workers", cluster.min_workers, "The fewest that a cluster goes on with", 1,
             kMaxProcesses);
  add_number(app, "--attempts", cluster.attempts, "How often a cluster tries to get past a step",
             1);
  add_number(app, "--task-steps", arguments.settings.task_steps,
             "Batches in each task, where a cluster hands them out", 1, 100'000);
}

CLI::App& add_train(CLI::App& app, TrainArguments& arguments) {
  CLI::App& train = *app.add_subcommand("train", "Train a click model and score it");
  train::Settings& settings = arguments.settings;
  auto* files = train.add_option("FILE", settings.train_files, "Criteo TSV, plain or gzipped");
  auto* tests = train.add_option("--test", settings.test_files, "Files to score after training");
  tests->type_name("FILE");
  add_number(train, "--generate", "Train and score on N clicks from a planted model, not files",
             std::uint64_t{1}, std::uint64_t{1} << 60,
             [&](std::uint64_t count) { settings.generated = count; })
      ->excludes(files, tests);
  add_model_options(train, settings);
  add_policy_options(train, settings.policy);
  add_layout_options(train, arguments);
  train.add_flag("--prefetch", settings.prefetch,
                 "Pull each batch's rows during the step before it, and so one step stale");
  add_path(train, "--curves", settings.curves_file,
           "Append each reported loss, and the test, as lines of JSON");
  add_number(train, "--eval-steps", settings.eval_steps, "Also score the test every N steps", 0);
  add_checkpoint_options(train, settings.checkpoints);
  add_cluster_options(train, arguments.cluster);
  add_role_options(train, arguments);
  add_metrics_option(train, arguments.metrics);
  add_json_flag(train, arguments.json);
  add_number(train, "--as-worker", "", 0, kMaxProcesses, [&](int rank) {
    arguments.rank = rank;
  })->group("");  // hidden: only the launcher uses it
  return train;
}

CLI::App& add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App& bench = *app.add_subcommand("bench", "Measure the throughput of lookups and updates");
  bench::Workload& workload = arguments.workload;
  add_number(bench, "--tables", workload.tables, "Tables", 1, kMaxFeatures);
  add_number(bench, "--rows", workload.rows, "Rows in each table", 1, kMaxRows);
  add_number(bench, "--dim", workload.dim, "Floats in a row", 1, kMaxDim);
  add_number(bench, "--batch-size", workload.batch, "Ids per table in each worker's step", 1,
             kMaxBatchSize);
  add_number(bench, "--zipf", workload.zipf, "The exponent of the ids' popularity; 0 is uniform", 0,
             100);
  add_choice(bench, "--optimizer", workload.optimizer, "The optimizer", train::optimizer_names());
  add_number(bench, "--steps", arguments.schedule.steps, "Steps to time", 1, 1'000'000'000);
  add_number(bench, "--warm-up", arguments.schedule.warm_up_steps, "Steps before those", 0,
             1'000'000'000);
  add_policy_options(bench, workload.policy);
  add_layout_options(bench, arguments);
  bench.add_flag("--prefetch", workload.prefetch, "Start each step's pull in the step before it");
  bench
      .add_option("--write-batches", arguments.batches_file,
                  "Save the batches' row numbers, to run a peer on the same ones")
      ->type_name("FILE");
  bench.add_option("ADDRESS", arguments.connect, "Servers that are running, in shard order")
      ->excludes("--servers");
  add_json_flag(bench, arguments.json);
  return bench;
}

CLI::App& add_serve(CLI::App& app, ServeArguments& options) {
  CLI::App& serve = *app.add_subcommand("serve", "Serve one shard, and print its address");
  serve.add_option("--listen", options.listen, "Port 0 picks one. Off loopback, set HOTROW_TOKEN")
      ->each([&](const std::string&) { options.has_address = true; })
      ->type_name("HOST:PORT")
      ->capture_default_str();
  const auto parse_shard = [&](const std::string& text) {
    options.has_shard = true;
    const std::size_t slash = text.find('/');
    options.shard = parse_number<int>(text.substr(0, slash)).value_or(-1);
    options.shard_count = parse_number<int>(text.substr(slash + 1)).value_or(0);
    if (options.shard < 0 || options.shard >= options.shard_count) {
      throw CLI::ValidationError("--shard", "expected I/N with I below N, not '" + text + "'");
    }
  };
  serve.add_option_function<std::string>("--shard", parse_shard, "Shard I of N, counting from 0")
      ->type_name("I/N")
      ->default_str("0/1");
  add_device_options(serve, options.device, options.threads);
  add_memory_options(serve, options.memory, options.host_memory);
  add_path(serve, "--data-dir", options.data_dir,
           "The only folder that clients may save in and restore from");
  auto* const restore =
      add_path(serve, "--restore", options.restore, "A checkpoint to load before serving");
  serve
      .add_option_function<std::string>(
          "--sharding",
          [&](const std::string& text) {
            options.sharding = text == "hash" ? Sharding::kHash : Sharding::kModulo;
          },
          "The job's, for --restore; by default, the checkpoint's")
      ->check(CLI::IsMember({"hash", "modulo"}))
      ->type_name("")
      ->needs(restore);
  add_metrics_option(serve, options.metrics);
  add_cluster_options(serve, options.cluster);
  add_seconds(serve, "--timeout", options.timeout, "Seconds that its chief may take to answer");
  serve.add_flag("--until-input-ends", options.until_input_ends)->group("");  // for the launcher
  return serve;
}

CLI::App& add_predict(CLI::App& app, PredictArguments& arguments) {
  CLI::App& predict =
      *app.add_subcommand("predict", "Print the probability of a click for each row");
  add_path(predict, "--checkpoint", arguments.checkpoint, "A checkpoint, or a folder of them")
      ->required();
  predict.add_option("FILE", arguments.files, "Criteo TSV, with labels or without")->required();
  add_device_options(predict, arguments.device, arguments.threads);
  add_number(predict, "--batch-size", arguments.batch_size, "Rows scored at once", 1,
             kMaxBatchSize);
  return predict;
}

CLI::App& add_checkpoint(CLI::App& app, CheckpointArguments& arguments) {
  using enum CheckpointArguments::Action;
  CLI::App& checkpoint =
      *app.add_subcommand("checkpoint", "Inspect, verify, export or import a checkpoint");
  checkpoint.require_subcommand(1);
  const auto add_action =
      [&](CheckpointArguments::Action action, const char* name, const char* help,
          const char* source = "A checkpoint, or a folder of them") -> CLI::App& {
    CLI::App& command = *checkpoint.add_subcommand(name, help);
    command.callback([&arguments, action] { arguments.action = action; });
    add_path(command, "SOURCE", arguments.source, source)->required();
    return command;
  };
  add_json_flag(add_action(kInspect, "inspect", "Describe a checkpoint"), arguments.json);
  add_json_flag(add_action(kVerify, "verify", "Read every byte, and name what is damaged"),
                arguments.json);

  CLI::App& out =
      add_action(kExport, "export", "Write keys, vectors and dense weights for serving");
  add_path(out, "DESTINATION", arguments.destination, "A .safetensors file, or a folder for one")
      ->required();
  add_choice(out, "--dtype", arguments.precision, "Of the floats", train::precision_names());

  CLI::App& in = add_action(kImport, "import", "Make a checkpoint of other files",
                            "A .npy or safetensors file, a folder of them, or ElasticDL's");
  add_path(in, "DESTINATION", arguments.destination, "The new checkpoint's folder")->required();
  add_path(in, "--keys", arguments.keys,
           "A .npy file with the key of each vector; by default, its row number");
  in.add_option("--table", arguments.table,
                "The name for vectors that have none, or of a matrix to make a table of")
      ->type_name("NAME");
  return checkpoint;
}

CLI::App& add_launch(CLI::App& app, LaunchArguments& arguments) {
  CLI::App& launch = *app.add_subcommand("launch", "Run a command as workers, with local servers");
  arguments.servers = 1;
  add_number(launch, "--servers", arguments.servers, "Server processes", 1, kMaxProcesses);
  add_number(launch, "--workers", arguments.workers, "Copies of the command", 1, kMaxProcesses);
  add_device_options(launch, arguments.device, arguments.threads);
  add_memory_options(launch, arguments.memory, arguments.host_memory);
  add_path(launch, "--data-dir", arguments.data_dir, "The servers' folder for checkpoints");
  add_metrics_option(launch, arguments.metrics);
  add_seconds(launch, "--timeout", arguments.timeout, "Seconds that workers get after SIGTERM");
  launch.footer("The command and its arguments come last, after --");
  return launch;
}

CLI::App& add_status(CLI::App& app, StatusArguments& arguments) {
  CLI::App& status = *app.add_subcommand("status", "Show what servers hold and are doing");
  status.add_option("ADDRESS", arguments.addresses, "By default, those of HOTROW_SERVERS");
  add_seconds(status, "--interval", arguments.interval, "Seconds to measure rates over");
  add_seconds(status, "--timeout", arguments.timeout, "Seconds to wait for a server");
  add_json_flag(status, arguments.json);
  return status;
}

CLI::App& add_doctor(CLI::App& app, DoctorArguments& arguments) {
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Describe this machine's GPUs and UCX, and check each GPU");
  add_json_flag(doctor, arguments.json);
  return doctor;
}

}  // namespace

Arguments parse_arguments(int argc, const char* const* argv) {
  CLI::App app("A GPU-first embedding parameter server", "hotrow");
  app.set_version_flag("--version", HOTROW_VERSION);
  app.require_subcommand(0, 1);
  Arguments chosen;
  const auto offer = [&]<class Command>(CLI::App& (*add)(CLI::App&, Command&)) {
    const auto arguments = std::make_shared<Command>();
    add(app, *arguments).callback([&chosen, arguments] { chosen = *arguments; });
  };
  offer(add_train);
  offer(add_predict);
  offer(add_checkpoint);
  offer(add_serve);
  offer(add_launch);
  offer(add_status);
  offer(add_bench);
  offer(add_doctor);
  // CLI11 would split a word such as "[a,b]", so a launched command does not pass through it.
  const char* const* const end = argv + argc;
  const bool is_launch = argc > 1 && argv[1] == std::string_view("launch");
  const char* const* const own_end = is_launch ? std::find(argv, end, std::string_view("--")) : end;
  try {
    app.parse(static_cast<int>(own_end - argv), argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::ParseError& error) {
    return Exit{app.exit(error) == 0 ? kSucceeded : kWrongInput};
  }
  if (auto* const train = std::get_if<TrainArguments>(&chosen))
    train->words.assign(argv + 2, argv + argc);
  if (auto* const launch = std::get_if<LaunchArguments>(&chosen);
      launch != nullptr && own_end != end) {
    launch->command.assign(own_end + 1, end);
  }
  return chosen;
}

}  // namespace hotrow::cli
