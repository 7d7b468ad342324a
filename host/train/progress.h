// These functions tell the user how far a job has come, and how long it has left.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hotrow::train {

struct ProgressState {
  // This counts from 1.
  std::uint64_t epoch = 0;
  std::uint64_t epochs = 0;
  std::uint64_t step = 0;
  std::uint64_t samples = 0;
  // The samples that are thought to be left, if that can be told.
  std::optional<std::uint64_t> samples_left;
  double samples_per_second = 0;
  std::optional<double> loss;
};

// Returns a line for a log.
std::string describe_progress(const ProgressState& state);
// Returns a line for a terminal of that width, with a bar if there is room.
std::string draw_progress(const ProgressState& state, std::size_t width);

// Returns "0:42" or "3:07:00".
std::string describe_time(double seconds);

}  // namespace hotrow::train
