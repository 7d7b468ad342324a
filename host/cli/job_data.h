#pragma once

#include <nlohmann/json_fwd.hpp>

#include "host/cli/commands.h"

namespace hotrow::cli {

// Sets a training job's files and schema, checks the files and logs what they hold. The result
// keeps the copies of pipes, which a job on a cluster cannot have.
std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, bool is_on_cluster);

// What that has set, for the workers that this process starts.
nlohmann::ordered_json describe_data(const train::Settings& settings);
void adopt_data(const nlohmann::ordered_json& described, train::Settings& settings);

}  // namespace hotrow::cli
