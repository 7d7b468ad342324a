#include "transport/local/local_channel.h"

#include <cstring>
#include <utility>

#include "host/base/log.h"
#include "host/base/peak_use.h"
#include "host/base/random.h"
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
      host_pool_(std::bind_front(&SharedMemory::allocate, memory_)),
      socket_(progress, std::move(end.socket),
              {std::bind_front(&LocalChannel::receive, this),
               [this](const std::string& reason) { close(reason); }}) {
  socket_.trust_peer();
  const ProgressOptions& options = progress.options();
  if (options.gpu_sharing == nullptr || options.gpu_payloads == GpuPayloads::kNever) return;
  gpu_segments_ = std::make_shared<GpuSegments>(options.gpu_sharing);
  gpu_pool_ = BufferPool(std::bind_front(&GpuSegments::allocate, gpu_segments_),
                         GpuSharing::kLeastSegmentBytes);
}

void LocalChannel::stop_transfers() {
  socket_.close("");
  // What the peer has returned is freed, and the rest stays for as long as the peer has it.
  host_pool_.stop_recycling();
  gpu_pool_.stop_recycling();
  memory_->keep_contents();
  if (gpu_segments_ != nullptr) gpu_segments_->forget_all();
  lent_.clear();
}

// Some machines claim that their GPUs reach each other and then deliver nothing, so bytes are read.
void LocalChannel::offer_gpu_memory() {
  if (gpu_segments_ == nullptr) return;
  Message trial{std::to_string(unpredictable_bits())};
  try {
    trial.payload = gpu_pool_.acquire(trial.head.size());
    progress_.options().gpu_sharing->copy(trial.payload.data(), trial.head.data(),
                                          trial.head.size());
  } catch (const Error& error) {
    return log_debug(std::string("cannot share GPU memory: ") + error.what());
  }
  send_note(0, {std::move(trial)}, Purpose::kGpuTrial);
}

void LocalChannel::try_gpu_memory(const Note& note, const std::string& expected) {
  std::string found(expected.size(), '\0');
  try {
    const Buffer payload = borrow(note);
    require(payload.on_gpu() && payload.size() == found.size(), "a message is malformed");
    progress_.options().gpu_sharing->copy(found.data(), payload.data(), found.size());
  } catch (const Error& error) {
    return log_debug(std::string("cannot read a peer's GPU memory: ") + error.what());
  }
  if (found == expected) send_note(0, {}, Purpose::kGpuTrialPassed);
}

PayloadMemory LocalChannel::payload_memory() const {
  return {peer_reads_gpu_ ? gpu_pool_ : host_pool_, peer_reads_gpu_, peer_reads_gpu_};
}

void LocalChannel::send(std::uint64_t tag, const Reply& content) {
  send_note(tag, content, Purpose::kMessage);
}

FileDescriptor LocalChannel::lend(const Buffer& payload, Note& note) {
  std::optional<GpuSegments::Located> located;
  if (!payload.on_gpu()) {
    if (const std::optional<SharedRange> range = memory_->find(payload)) located = {*range, {}};
  } else if (gpu_segments_ != nullptr) {
    located = gpu_segments_->locate(payload);
  }
  if (!located) return lend(copy_to_shared(payload), note);
  note.range = located->range;
  note.is_on_gpu = payload.on_gpu() ? 1 : 0;
  lent_.emplace(note.loan = ++last_loan_, payload);
  tidy_soon();
  return std::move(located->handle);
}

Buffer LocalChannel::copy_to_shared(const Buffer& payload) const {
  Buffer copy = (payload.on_gpu() ? payload_memory().pool : host_pool_).acquire(payload.size());
  if (payload.on_gpu()) {
    progress_.options().gpu_sharing->copy(copy.data(), payload.data(), payload.size());
  } else {
    std::memcpy(copy.data(), payload.data(), payload.size());
  }
  return copy;
}

void LocalChannel::send_note(std::uint64_t tag, Reply content, Purpose purpose) {
  if (!is_open()) return;
  Note note{.purpose = purpose};
  Buffer& payload = content.message.payload;
  FileDescriptor handle;
  try {
    if (payload.size() != 0) handle = lend(payload, note);
  } catch (const Error& error) {
    return close(error.what());
  }
  std::vector<std::uint64_t> numbers = memory_->take_freed();
  note.freed_on_host = static_cast<std::uint32_t>(numbers.size());
  if (gpu_segments_ != nullptr)
    std::ranges::copy(gpu_segments_->take_freed(), std::back_inserter(numbers));
  note.freed_on_gpu = static_cast<std::uint32_t>(numbers.size()) - note.freed_on_host;
  {
    const Lock lock(returns_->mutex);
    numbers.insert(numbers.end(), returns_->loans.begin(), returns_->loans.end());
    returns_->loans.clear();
  }
  if (purpose == Purpose::kReturnsOnly && numbers.empty()) return;
  payload = allocate_host(sizeof note + numbers.size() * sizeof(std::uint64_t));
  std::memcpy(payload.data(), &note, sizeof note);
  std::ranges::copy(numbers, payload.as<std::uint64_t>(sizeof note));
  socket_.send(tag, content, std::move(handle));
}

LocalChannel::Note LocalChannel::read_note(const Buffer& bytes) {
  Note note;
  require(!bytes.is_dropped() && bytes.size() >= sizeof note &&
              bytes.size() % sizeof(std::uint64_t) == 0,
          "a message is malformed");
  std::memcpy(&note, bytes.data(), sizeof note);
  const std::span numbers(bytes.as<std::uint64_t>(sizeof note),
                          (bytes.size() - sizeof note) / sizeof(std::uint64_t));
  const std::size_t freed = std::size_t{note.freed_on_host} + note.freed_on_gpu;
  require(freed <= numbers.size() && note.purpose <= Purpose::kGpuTrialPassed,
          "a message is malformed");
  for (const std::uint64_t segment : numbers.first(note.freed_on_host)) memory_->forget(segment);
  for (const std::uint64_t segment : numbers.subspan(note.freed_on_host, note.freed_on_gpu)) {
    if (gpu_segments_ != nullptr) gpu_segments_->forget(segment);
  }
  for (const std::uint64_t loan : numbers.subspan(freed))
    require(lent_.erase(loan) == 1, "the peer returned what it was not lent");
  return note;
}

void LocalChannel::receive(std::uint64_t tag, Reply content) {
  const Note note = read_note(std::exchange(content.message.payload, {}));
  switch (note.purpose) {
    case Purpose::kMessage:
      if (note.range.size != 0) content.message.payload = borrow(note);
      return deliver(tag, std::move(content));
    case Purpose::kGpuTrial:
      return try_gpu_memory(note, content.message.head);
    case Purpose::kGpuTrialPassed:
      peer_reads_gpu_ = gpu_segments_ != nullptr;
      return;
    case Purpose::kReturnsOnly:
      return;
  }
}

Buffer LocalChannel::borrow(const Note& note) {
  // The loan goes back when the last owner of this lets go, even if the payload is not taken in.
  const std::shared_ptr<void> loan(nullptr, [returns = returns_, number = note.loan](void*) {
    const Lock lock(returns->mutex);
    returns->loans.push_back(number);
  });
  tidy_soon();
  require(note.range.size <= kMaxPayloadBytes, "a message is too large");
  const bool is_too_large = note.range.size > progress_.options().largest_payload;
  Buffer mapped;
  // A GPU segment's handle comes only once, so even a payload that is too large has it mapped.
  if (note.is_on_gpu != 0) {
    require(gpu_segments_ != nullptr, "this end takes no GPU memory");
    mapped = gpu_segments_->map(note.range, socket_.take_descriptor());
  } else if (!is_too_large) {
    mapped = memory_->map(note.range);
  }
  if (is_too_large) return Buffer::dropped(note.range.size);
  return {{mapped.data(), [loan, mapped](std::byte*) {}}, mapped.size(), mapped.on_gpu()};
}

// This goes on for as long as either end holds memory that it may be able to give up.
void LocalChannel::tidy_soon() {
  if (std::exchange(*is_tidying_, true)) return;
  progress_.run_after(kTidyInterval, [this, flag = std::weak_ptr(is_tidying_)] {
    if (flag.expired() || !is_open()) return;
    *is_tidying_ = false;
    const bool has_borrowed = returns_.use_count() > 1;
    host_pool_.trim_if_stale();
    gpu_pool_.trim_if_stale();
    if (has_borrowed || !lent_.empty() ||
        std::max(host_pool_.bytes(), gpu_pool_.bytes()) >= PeakUse::kLeastBytes) {
      tidy_soon();
    }
    send_note(0, {}, Purpose::kReturnsOnly);
  });
}

}  // namespace hotrow::transport
