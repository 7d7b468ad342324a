#pragma once

#include <string>

#include "host/cli/commands.h"
#include "host/train/trainer.h"

namespace hotrow::cli {

// What `hotrow train` prints at the end: lines for people, or one of JSON.
std::string format_report(const train::Report& report, const TrainArguments& arguments);

}  // namespace hotrow::cli
