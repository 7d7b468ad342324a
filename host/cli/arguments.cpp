#include "host/base/text.h"
#include "host/cli/completion.h"
#include "host/cli/config_file.h"
#include "host/cli/option_groups.h"
#include "host/cli/option_kinds.h"

namespace hotrow::cli {
namespace {

constexpr const char* kFilesHelp =
    "Parquet, CSV, TSV, libsvm, libffm or Vowpal Wabbit; a file, a folder, an s3:// or gs:// path, "
    "or - for standard input";

CLI::App& add_train(CLI::App& app, TrainArguments& arguments) {
  CLI::App& train = *app.add_subcommand("train", "Train a click model and score it");
  train::Settings& settings = arguments.settings;
  auto* files = train.add_option("FILE", arguments.train_paths, kFilesHelp);
  auto* tests = train.add_option("--test", arguments.test_paths, "Files to score after training");
  tests->type_name("FILE");
  add_generation_options(train, settings, files, tests);
  // parse_arguments replaces it with what the file holds.
  train.add_option("--config", "A TOML file of these options, which the command line overrides")
      ->type_name("FILE");
  add_column_options(train, arguments.columns);
  add_text_options(train, settings.dataset.text);
  add_model_options(train, settings);
  add_policy_options(train, settings.policy);
  add_layout_options(train, arguments);
  train.add_flag("--prefetch", settings.prefetch,
                 "Pull each batch's rows during the step before it, and so one step stale");
  add_path(train, "--curves", settings.curves_file,
           "Append each reported loss, and the test, as lines of JSON");
  add_path(train, "--report", settings.report_file,
           "Write an HTML page of curves, times and tables at the end");
  add_number(train, "--eval-steps", settings.eval_steps, "Also score the test every N steps", 0);
  add_checkpoint_options(train, settings.checkpoints);
  add_cluster_options(train, arguments.cluster);
  add_role_options(train, arguments);
  add_metrics_option(train, arguments.metrics);
  add_json_flag(train, arguments.json);
  // These two are hidden, since only the chief of a local job gives them.
  train.add_flag("--local", arguments.cluster.is_local)->group("");
  train.add_option("--shared-data", arguments.shared_data)->group("");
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
  add_path(serve, "--follow", options.follow,
           "Be a read-only copy of this series, and take in each new checkpoint")
      ->excludes(restore);
  add_metrics_option(serve, options.metrics);
  add_cluster_options(serve, options.cluster);
  add_seconds(serve, "--timeout", options.timeout, "Seconds that its chief may take to answer");
  serve.add_flag("--until-input-ends", options.until_input_ends)->group("");  // for the launcher
  return serve;
}

CLI::App& add_predict(CLI::App& app, PredictArguments& arguments) {
  CLI::App& predict = *app.add_subcommand("predict", "Print each row's probabilities or amounts");
  add_path(predict, "--checkpoint", arguments.checkpoint, "A checkpoint, or a folder of them")
      ->required();
  CLI::Option* const files = predict.add_option("FILE", arguments.files, kFilesHelp);
  CLI::Option* const listen =
      add_path(predict, "--listen", arguments.listen,
               "Score requests over HTTP at this address, in place of files")
          ->type_name("HOST:PORT")
          ->excludes(files);
  predict.add_flag("--follow", arguments.follow, "Serve each new checkpoint of the series")
      ->needs(listen);
  add_path(predict, "--name", arguments.name, "The model's name in requests' paths")
      ->type_name("NAME")
      ->capture_default_str()
      ->needs(listen);
  add_math_option(predict, arguments.math);
  add_text_options(predict, arguments.text);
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
  using Type = hotrow::checkpoint::ElementType;
  add_choice(
      out, "--dtype", arguments.dtype,
      "Of the floats; int8 is for tables alone, and gives each row a scale",
      {{"fp32", Type::kF32}, {"fp16", Type::kF16}, {"bf16", Type::kBF16}, {"int8", Type::kI8}});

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
  add_seconds(launch, "--timeout", arguments.timeout,
              "Seconds that workers get to save after a signal");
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
  app.failure_message([](const CLI::App* /*command*/, const CLI::Error& error) {
    return printable(error.what()) + "\nRun with --help for more information.\n";
  });
  Arguments chosen;
  const auto add_command = [&]<class Command>(CLI::App& (*add)(CLI::App&, Command&)) {
    const auto arguments = std::make_shared<Command>();
    add(app, *arguments).callback([&chosen, arguments] { chosen = *arguments; });
  };
  add_command(add_train);
  add_command(add_predict);
  add_command(add_checkpoint);
  add_command(add_serve);
  add_command(add_launch);
  add_command(add_status);
  add_command(add_bench);
  add_command(add_doctor);
  app.add_subcommand("completion", "Print a script that completes these commands in bash or zsh")
      ->footer("To use it: source <(hotrow completion)")
      ->callback([&] { print_line(completion_script(app)); });
  std::vector<std::string> words(argv + 1, argv + argc);
  const std::string command = words.empty() ? "" : words.front();
  // CLI11 would split a word such as "[a,b]", so a launched command does not pass through it.
  std::vector<std::string> launched;
  if (const auto end = std::ranges::find(words, "--"); command == "launch" && end != words.end()) {
    launched.assign(end + 1, words.end());
    words.erase(end, words.end());
  }
  ConfigOrigins origins;
  if (command == "train") origins = expand_config(*app.get_subcommand(command), words);
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::ParseError& error) {
    throw_if_from_config(origins, error.what());
    return Exit{app.exit(error) == 0 ? kSucceeded : kWrongInput};
  }
  if (auto* const train = std::get_if<TrainArguments>(&chosen))
    train->words.assign(words.begin() + 1, words.end());
  if (auto* const launch = std::get_if<LaunchArguments>(&chosen)) launch->command = launched;
  return chosen;
}

}  // namespace hotrow::cli
