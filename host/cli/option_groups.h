// Each function adds a group of related options, most of which several commands have.

#pragma once

#include "host/cli/commands.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace hotrow::cli {

inline constexpr int kMaxProcesses = 256;
inline constexpr std::uint32_t kMaxBatchSize = 1 << 20;

void add_text_options(CLI::App& app, data::TextOptions& text);
void add_column_options(CLI::App& app, data::ColumnFlags& columns);
void add_device_options(CLI::App& app, std::string& device, int& threads);
void add_memory_options(CLI::App& app, std::size_t& memory, std::size_t& host_memory);
void add_policy_options(CLI::App& app, RowPolicy& policy);
// These exclude the two options that name files.
void add_generation_options(CLI::App& app, train::Settings& settings, CLI::Option* files,
                            CLI::Option* tests);
void add_math_option(CLI::App& app, Math& math);
void add_model_options(CLI::App& app, train::Settings& settings);
void add_layout_options(CLI::App& app, job::Layout& layout);
void add_checkpoint_options(CLI::App& app, train::CheckpointSettings& wanted);
void add_metrics_option(CLI::App& app, std::string& address);
void add_cluster_options(CLI::App& app, job::ClusterFlags& cluster);
void add_role_options(CLI::App& app, TrainArguments& arguments);

}  // namespace hotrow::cli
