// A SplitOrder lists the splits of some inputs in one epoch's order, and deals them out to lanes.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "host/data/inputs.h"
#include "host/data/order/place.h"
#include "host/data/split.h"

namespace hotrow::data {

// A place in an epoch depends on all that is decided here, so none of it may change.
class SplitOrder {
 public:
  // With a seed the files are shuffled, their splits are divided into `groups` of equal size, and
  // each group is shuffled. So with a group for each worker, few workers have to open each file.
  SplitOrder(const std::vector<Input>& inputs, std::optional<std::uint64_t> seed,
             std::uint32_t groups);

  std::uint32_t size() const { return static_cast<std::uint32_t>(entries_.size()); }
  const Split& operator[](std::uint32_t index) const { return entries_[index].split; }
  std::uint64_t digest() const { return digest_; }

  // Returns `count` lanes that have what `lanes` have left, in about equal shares. No lane may be
  // in the middle of a window. To keep the order, each lane gets a share of every run's pieces.
  std::vector<Lane> deal(std::span<const Lane> lanes, std::uint32_t count, bool keeps_order) const;

  // Throws InvalidArgument unless the place is one in this order.
  void check(const Place& place) const;

 private:
  struct Entry {
    Split split;
    // For text this is an estimate.
    double rows = 0;
  };

  void add_splits(const std::vector<Input>& inputs, std::span<const std::uint32_t> order);
  double rows_in(const SplitRun& run) const;
  void divide_into_strands(Lane& lane) const;

  std::vector<Entry> entries_;
  std::uint64_t digest_ = 0;
};

}  // namespace hotrow::data
