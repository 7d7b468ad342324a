// The page of `hotrow train --report` is one HTML file, which has no script and loads nothing.

#pragma once

#include <string>
#include <string_view>

#include "host/train/trainer.h"

namespace hotrow::cli {

// Every page starts with this, which tells it from a user's other files.
inline constexpr std::string_view kReportPageStart =
    "<!DOCTYPE html>\n<!-- hotrow train --report -->\n";

std::string report_page(const train::Report& report, const train::Settings& settings);

}  // namespace hotrow::cli
