// Preloaded, this makes every long poll() endless. The transport's thread wakes once a second in
// any case, which hides a lost wake-up as a stall; without that, the loss ends in a timeout.

#include <poll.h>

#include <ctime>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" int poll(pollfd* sources, nfds_t count, int milliseconds) {
  constexpr int kLongMilliseconds = 500;
  const timespec timeout{0, milliseconds * 1'000'000L};
  const bool is_short = milliseconds >= 0 && milliseconds < kLongMilliseconds;
  return ppoll(sources, count, is_short ? &timeout : nullptr, nullptr);
}
