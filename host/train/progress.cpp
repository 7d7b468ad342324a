#include "host/train/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace hotrow::train {
namespace {

constexpr std::size_t kShortestBar = 10;
constexpr std::size_t kLongestBar = 40;

double share_done(const ProgressState& state) {
  const auto done = static_cast<double>(state.samples);
  return done / (done + static_cast<double>(state.samples_left.value_or(0)));
}

std::string time_left(const ProgressState& state) {
  if (!state.samples_left || !(state.samples_per_second > 0)) return "";
  return fmt::format(
      "  {:.0f}%  {} left", std::floor(100 * share_done(state)),
      describe_time(static_cast<double>(*state.samples_left) / state.samples_per_second));
}

std::string loss_and_speed(const ProgressState& state) {
  return fmt::format("{}  {:.0f} samples/s",
                     state.loss ? fmt::format("  loss {:.4f}", *state.loss) : "",
                     state.samples_per_second);
}

}  // namespace

std::string describe_time(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::ceil(std::min(seconds, 1e15)));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string describe_progress(const ProgressState& state) {
  return fmt::format("epoch {}/{}  step {}  samples {}{}{}", state.epoch, state.epochs, state.step,
                     state.samples, loss_and_speed(state),
                     state.samples_left == 0U ? "" : time_left(state));
}

std::string draw_progress(const ProgressState& state, std::size_t width) {
  const std::string text =
      fmt::format("{}  step {}{}", time_left(state), state.step, loss_and_speed(state));
  if (!state.samples_left || width < text.size() + kShortestBar + 2) return text.substr(2);
  const std::size_t length = std::min(kLongestBar, width - text.size() - 2);
  const auto filled = static_cast<std::size_t>(share_done(state) * static_cast<double>(length));
  return fmt::format("[{:-<{}}]{}", std::string(filled, '#'), length, text);
}

}  // namespace hotrow::train
