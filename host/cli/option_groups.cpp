#include "host/cli/option_groups.h"

#include <fmt/ranges.h>

#include "host/checkpoint/checkpoint.h"
#include "host/cli/option_kinds.h"

namespace hotrow::cli {
namespace {

// `other` is a longer separator that is allowed too, or null.
void add_separator(CLI::App& app, const std::string& name, const char* other,
                   const std::function<void(const std::string&)>& set, const std::string& help) {
  const auto parse = [set, name, other](std::string text) {
    if (text == "tab" || text == "\\t") text = "\t";
    if (text == "space") text = " ";
    if (text == "ctrl-a") text = "\x01";
    const auto mark = static_cast<unsigned char>(text[0]);
    const bool is_a_mark =
        text.size() == 1 && mark <= '~' && std::isalnum(mark) == 0 && mark != '"' && mark != '\n';
    if (!is_a_mark && (other == nullptr || text != other)) {
      throw CLI::ValidationError(
          name, fmt::format("expected tab, space{}{} or one mark other than a quote",
                            other == nullptr ? "" : ", ctrl-a, ", other == nullptr ? "" : other));
    }
    set(text);
  };
  app.add_option_function<std::string>(name, parse, help)->type_name("CHAR");
}

// Each use takes one word, so that the files can follow.
CLI::Option* add_list(CLI::App& app, const std::string& name, std::vector<std::string>& target,
                      const std::string& help) {
  return app.add_option(name, target, help)->allow_extra_args(false);
}

// A config file's list comes as one use for each of its values.
CLI::Option* add_sizes(CLI::App& app, const std::string& name, std::vector<std::uint32_t>& target,
                       const std::string& help, std::size_t most = train::kMaxLayers,
                       std::uint32_t largest = train::kMaxLayerWidth) {
  const auto parse = [&target, name, most, largest](const std::vector<std::string>& parts) {
    const std::string text = fmt::to_string(fmt::join(parts, ","));
    target = train::parse_sizes(text, most, largest).value_or(std::vector<std::uint32_t>{});
    if (!target.empty()) return;
    throw CLI::ValidationError(
        name, fmt::format("expected up to {} numbers from 1 to {}, such as 512,256, not '{}'", most,
                          largest, text));
  };
  return app.add_option_function<std::vector<std::string>>(name, parse, help)
      ->allow_extra_args(false)
      ->type_name("N,N...");
}

}  // namespace

void add_text_options(CLI::App& app, data::TextOptions& text) {
  add_separator(
      app, "--separator", "::", [&](const std::string& mark) { text.separator = mark; },
      "Between cells, where the content does not say");
  add_choice(app, "--header", text.has_header, "Whether a line names the columns",
             train::yes_no_names());
  add_number(app, "--skip-lines", text.skip_lines, "Lines to pass over at the start of each file",
             0);
  add_path(app, "--encoding", text.encoding,
           "Of files that are not UTF-8 and have no byte order mark")
      ->type_name("NAME");
  using enum data::Decimal;
  add_choice(app, "--decimal", text.decimal,
             "The decimal mark, where numbers are 1,234.5 or 1.234,5",
             {{"auto", kUnstated}, {"point", kPoint}, {"comma", kComma}});
  add_choice(app, "--quotes", text.has_quotes, "Whether quotes enclose cells",
             train::yes_no_names());
  app.add_flag("--skip-bad-lines", text.skips_bad_lines,
               "Count bad lines and go on, instead of stopping");
}

void add_column_options(CLI::App& app, data::ColumnFlags& columns) {
  add_list(app, "--label", columns.labels, "The columns to predict, by name or by number from 1")
      ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; })
      ->type_name("COLUMNS");
  const auto set_losses = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names)
      columns.losses.push_back(name == "squared" ? data::Loss::kSquared : data::Loss::kLogistic);
  };
  app.add_option_function<std::vector<std::string>>(
         "--loss", set_losses, "For clicks or for amounts: one for all labels, or one for each")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->transform(CLI::IsMember({"logistic", "squared"}, CLI::ignore_case))
      ->type_name("");
  add_path(app, "--weight", columns.weight, "The column that weighs each sample's loss and scores")
      ->type_name("COLUMN");
  auto* const positive =
      add_list(app, "--positive", columns.positive, "A label that is a click; may be repeated")
          ->type_name("VALUE");
  add_list(app, "--negative", columns.negative, "One that is not, or '*' for all others")
      ->type_name("VALUE")
      ->needs(positive);
  add_number(app, "--threshold", "A label of this or more is a click", -1e300, 1e300,
             [&](double least) { columns.threshold = least; })
      ->excludes(positive);
  const auto add_columns = [&](const char* name, std::vector<std::string>& target,
                               const char* help) {
    add_list(app, name, target, help)->delimiter(',')->type_name("COLUMNS");
  };
  add_columns("--numeric", columns.numeric,
              "Amounts, such as age,price or 2-14; '*' is all the rest");
  add_columns("--categorical", columns.categorical, "Columns with an id in each cell");
  add_columns("--multi-valued", columns.multi_valued,
              "Columns with any number of ids in each cell");
  add_columns("--weighted", columns.weighted, "Columns with any number of id:weight in each cell");
  add_columns("--ignore", columns.ignore, "Columns to leave out");
  add_separator(
      app, "--multi-separator", nullptr,
      [&](const std::string& mark) { columns.multi_separator = mark.front(); },
      "Between the ids in a cell, where the content does not say");
  add_number(app, "--vector-width", columns.vector_width,
             "Room in each list of numbers; 0 for as many as the first rows have", 0,
             data::kMaxNumbers);
  add_number(app, "--fields", columns.fields, "In libffm; 0 for as many as the first rows have", 0,
             data::kMaxFields);
}

void add_device_options(CLI::App& app, std::string& device, int& threads) {
  app.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  add_number(app, "--threads", threads,
             "Each process's threads, for all work on the CPU; 0 chooses", 0, 256);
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

void add_generation_options(CLI::App& app, train::Settings& settings, CLI::Option* files,
                            CLI::Option* tests) {
  train::GeneratedShape& shape = settings.generated_shape;
  for (CLI::Option* const option :
       {add_number(app, "--generate", "Train and score on N clicks from a planted model, not files",
                   std::uint64_t{1}, std::uint64_t{1} << 60,
                   [&](std::uint64_t count) { settings.generated = count; }),
        add_sizes(app, "--id-counts", shape.id_counts, "How many ids each of their fields has",
                  data::kMaxFields, ~0U),
        add_sizes(app, "--bag-sizes", shape.bag_sizes, "How many ids a sample has in each",
                  data::kMaxFields, data::PlantedClicks::kMaxBagSize),
        add_number(app, "--most-ids", shape.most_ids,
                   "Scales the larger fields down to this; 0 for no limit", 0)}) {
    option->excludes(files, tests);
  }
}

void add_math_option(CLI::App& app, Math& math) {
  add_choice(app, "--math", math, "What a GPU rounds the factors of dense layers to",
             train::math_names());
}

void add_model_options(CLI::App& app, train::Settings& settings) {
  add_choice(app, "--model", settings.model, "The model", train::model_names());
  add_number(app, "--dim", settings.dim, "Floats in an embedding vector", 1, kMaxDim);
  add_sizes(app, "--bottom", settings.bottom,
            "The layers that make a vector of the numbers: 64, and then the dim");
  add_sizes(app, "--top", settings.top, "The hidden layers before the output: 128,64");
  add_number(app, "--cross-layers", "The cross layers of dcn-v2: 2", 1U, train::kMaxLayers,
             [&](std::uint32_t count) { settings.cross_layers = count; });
  add_number(app, "--cross-rank", "Their rank: 64", 1U, train::kMaxLayerWidth,
             [&](std::uint32_t rank) { settings.cross_rank = rank; });
  add_math_option(app, settings.dense_options.math);
  add_number(app, "--batch-size", settings.batch_size, "Samples per step, over all workers", 1,
             kMaxBatchSize);
  add_number(app, "--epochs", "Passes over the data; by default 4 for lr, and otherwise 1", 1U,
             1'000'000U, [&](std::uint32_t epochs) { settings.epochs = epochs; });
  add_choice(app, "--optimizer", settings.optimizer, "For the tables", train::optimizer_names());
  add_choice(app, "--dense-optimizer", settings.dense_optimizer_kind, "For the dense weights",
             train::dense_optimizer_names());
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
             "Samples that each worker shuffles at a time; 1 keeps the files' order", 1);
  add_number(app, "--log-steps", settings.log_steps, "Steps in each reported training loss", 1);
}

void add_layout_options(CLI::App& app, job::Layout& layout) {
  add_device_options(app, layout.device, layout.threads);
  add_memory_options(app, layout.memory, layout.host_memory);
  add_number(app, "--servers", layout.servers,
             "Server processes; with 0, each worker holds a shard", 0, kMaxProcesses);
  add_number(app, "--workers", layout.workers, "Workers", 1, kMaxProcesses);
  add_choice(app, "--updates", layout.updates, "When shards apply a push", train::update_names());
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

void add_cluster_options(CLI::App& app, job::ClusterFlags& cluster) {
  add_path(app, "--chief", cluster.chief, "Where the job's chief is, if no launcher says")
      ->type_name("HOST:PORT");
  add_path(app, "--interface", cluster.interface,
           "For the data. By default, the one towards the chief")
      ->type_name("NAME");
  add_seconds(app, "--join-timeout", cluster.join_timeout,
              "Seconds that a job waits for a process to start, or to be restarted");
}

void add_role_options(CLI::App& app, TrainArguments& arguments) {
  job::ClusterFlags& cluster = arguments.cluster;
  auto* const role = app.add_option("--role", cluster.role, "This process's, if no launcher says")
                         ->check(CLI::IsMember({"chief", "server", "worker"}))
                         ->type_name("");
  add_number(app, "--index", "Which server or worker it is, counting from 0", 0, kMaxProcesses,
             [&](int index) { cluster.index = index; })
      ->needs(role);
  add_number(app, "--min-workers", cluster.min_workers, "The fewest that a job goes on with", 1,
             kMaxProcesses);
  add_number(app, "--attempts", cluster.attempts, "How often a job tries to get past a step", 1);
  add_number(app, "--task-steps", arguments.settings.task_steps,
             "Batches in each task, where a cluster hands them out", 1, 100'000);
}

}  // namespace hotrow::cli
