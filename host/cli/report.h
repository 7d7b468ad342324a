// `hotrow train` ends by printing a report, as lines for people or as one line of JSON.

#pragma once

#include <string>

#include "host/cli/commands.h"
#include "host/train/trainer.h"

namespace hotrow::cli {

std::string format_report(const train::Report& report, const TrainArguments& arguments);

}  // namespace hotrow::cli
