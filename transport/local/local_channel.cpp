#include "transport/local/local_channel.h"

#include <cstring>
#include <utility>

#include "host/base/peak_use.h"
#include "host/base/require.h"

namespace hotrow::transport {
namespace {

// Loans are returned with the next message, which saves waking the peer, or else after this long.
constexpr Duration kTidyInterval{200};

}  // namespace

LocalChannel::LocalChannel(ProgressThread& progress, LocalEnd end, Callbacks callbacks)
    : Channel(std::move(callbacks)),
      progress_(progress),
      memory_(std::move(end.memory)),
      pool_(std::bind_front(&SharedMemory::allocate, memory_)),
      socket_(progress, std::move(end.socket),
              {std::bind_front(&LocalChannel::receive, this),
               [this](const std::string& reason) { close(reason); }}) {
  socket_.trust_peer();
}

void LocalChannel::stop_transfers() {
  socket_.close("");
  // What the peer has returned is freed, and the rest stays in the file for as long as that lasts.
  pool_.stop_recycling();
  memory_->keep_contents();
  lent_.clear();
}

void LocalChannel::send(std::uint64_t tag, const Reply& content) {
  if (!is_open()) return;
  Note note;
  try {
    if (content.message.payload.size() != 0) note = lend(content.message.payload);
  } catch (const OutOfMemory& error) {
    return close(error.what());
  }
  send_note(tag, {{content.message.head}, content.error}, note, take_returns());
}

LocalChannel::Note LocalChannel::lend(const Buffer& payload) {
  if (const std::optional<SharedRange> range = memory_->find(payload)) {
    lent_.emplace(++last_loan_, payload);
    tidy_soon();
    return {*range, last_loan_};
  }
  const Buffer copy = pool_.acquire(payload.size());
  std::memcpy(copy.data(), payload.data(), payload.size());
  return lend(copy);
}

std::vector<std::uint64_t> LocalChannel::take_returns() {
  const Lock lock(returns_->mutex);
  return std::exchange(returns_->loans, {});
}

void LocalChannel::send_note(std::uint64_t tag, Reply content, const Note& note,
                             const std::vector<std::uint64_t>& returns) {
  Buffer& bytes = content.message.payload;
  bytes = allocate_host(sizeof note + returns.size() * sizeof(std::uint64_t));
  std::memcpy(bytes.data(), &note, sizeof note);
  std::ranges::copy(returns, bytes.as<std::uint64_t>(sizeof note));
  socket_.send(tag, content);
}

void LocalChannel::receive(std::uint64_t tag, Reply content) {
  const Buffer bytes = std::exchange(content.message.payload, {});
  Note note;
  require(!bytes.is_dropped() && bytes.size() >= sizeof note &&
              bytes.size() % sizeof(std::uint64_t) == 0,
          "a message is malformed");
  std::memcpy(&note, bytes.data(), sizeof note);
  for (std::size_t at = sizeof note; at < bytes.size(); at += sizeof(std::uint64_t))
    require(lent_.erase(*bytes.as<std::uint64_t>(at)) == 1,
            "the peer returned what it was not lent");
  if (note.has_message == 0) return;
  if (note.range.size != 0) content.message.payload = borrow(note);
  deliver(tag, std::move(content));
}

Buffer LocalChannel::borrow(const Note& note) {
  require(note.range.size <= kMaxPayloadBytes, "a message is too large");
  const ProgressOptions& options = progress_.options();
  const bool is_too_large = note.range.size > options.largest_payload;
  const Buffer mapped = is_too_large ? Buffer() : memory_->map(note.range);
  const auto give_back = [returns = returns_, loan = note.loan, mapped](std::byte* /*data*/) {
    const Lock lock(returns->mutex);
    returns->loans.push_back(loan);
  };
  Buffer borrowed({mapped.data(), give_back}, mapped.size(), false);
  tidy_soon();
  if (is_too_large) return Buffer::dropped(note.range.size);
  if (!options.gpu_pool) return borrowed;
  // A GPU reaches only pinned memory.
  Buffer pinned = progress_.landing_buffer(borrowed.size(), false);
  std::memcpy(pinned.data(), borrowed.data(), borrowed.size());
  return pinned;
}

// This goes on for as long as either end holds memory that it may be able to give up.
void LocalChannel::tidy_soon() {
  if (std::exchange(*is_tidying_, true)) return;
  progress_.run_after(kTidyInterval, [this, flag = std::weak_ptr(is_tidying_)] {
    if (flag.expired() || !is_open()) return;
    *is_tidying_ = false;
    const bool has_borrowed = returns_.use_count() > 1;
    pool_.trim_if_stale();
    if (has_borrowed || !lent_.empty() || pool_.bytes() >= PeakUse::kLeastBytes) tidy_soon();
    if (const std::vector<std::uint64_t> returns = take_returns(); !returns.empty())
      send_note(0, {}, {.has_message = 0}, returns);
  });
}

}  // namespace hotrow::transport
