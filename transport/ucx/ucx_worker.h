// A UcxWorker owns a UCX context, a worker and their channels. Only the progress thread may use it.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>

#include "transport/ucx/scope.h"

struct ucp_worker;

namespace hotrow::transport {

class UcxChannel;

class UcxWorker {
 public:
  explicit UcxWorker(UcxScope scope);
  UcxWorker(const UcxWorker&) = delete;
  UcxWorker& operator=(const UcxWorker&) = delete;
  ~UcxWorker();

  bool takes_channels_in(const UcxScope& scope) const { return !is_retired_ && scope == scope_; }
  // A retired worker takes no more channels, and is finished once those that it has are gone.
  void retire() { is_retired_ = true; }
  bool is_finished() const { return is_retired_ && channels_.empty() && !is_busy(); }
  bool is_busy() const { return operations_ != 0; }
  bool needs_polling() const { return channels_to_poll_ != 0; }

  // Returns whether anything happened.
  bool progress();

  // How long the caller may wait for the event descriptor before it calls progress() again.
  enum class Sleep : std::uint8_t { kNone, kBrief, kUntilEvent };
  Sleep prepare_to_sleep();
  int event_descriptor() const { return events_; }

 private:
  friend class UcxChannel;
  struct Handles;

  ucp_worker* handle() const;

  UcxScope scope_;
  bool is_retired_ = false;
  std::size_t operations_ = 0;
  std::size_t channels_to_poll_ = 0;
  // The channels are found by the key that their peers put in frames.
  std::unordered_map<std::uint64_t, std::shared_ptr<UcxChannel>> channels_;

  std::unique_ptr<Handles> handles_;
  int events_ = -1;
  std::string address_;
  std::size_t max_header_bytes_ = 0;
  bool supports_cuda_ = false;
};

}  // namespace hotrow::transport
