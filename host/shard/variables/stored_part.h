// A StoredPart is one part of a variable and its optimizer state, on a device that queues its work.

#pragma once

#include <span>
#include <vector>

#include "host/backend/memory_budget.h"
#include "host/backend/stager.h"
#include "host/protocol/messages.h"
#include "host/shard/tables/row_policy_enforcer.h"
#include "host/shard/update_terms.h"

namespace hotrow {

class StoredPart {
 public:
  // What one write has for this part. The values are in the device's memory.
  struct Contribution {
    const protocol::PartRows* head;
    const std::byte* values;
  };

  // Writes, combined into one value for each row that they touch.
  struct Change {
    protocol::WriteKind kind = protocol::WriteKind::kPush;
    std::uint32_t rows = 0;
    const std::uint32_t* row_numbers = nullptr;  // null for all
    const std::byte* values = nullptr;
    float scale = 1;
    double lr = kOwnRate;
    Buffer marks;
    std::vector<Buffer> memory;
  };

  // `values` may be in any memory, or empty if copy_in() is to set them. The part's memory is
  // charged through `enforcer`, which may evict rows for it. Throws OutOfMemory.
  StoredPart(Stager& stager, RowPolicyEnforcer& enforcer, VariableSpec spec, std::uint32_t index,
             const Buffer& values);

  const VariableSpec& spec() const { return spec_; }
  // The serial number tells this variable from others that have had its name.
  std::uint64_t serial() const { return serial_; }
  // The optimizer must be of the same kind. Values and state stay.
  void redeclare(const OptimizerSpec& optimizer, std::uint64_t serial) {
    spec_.optimizer = optimizer;
    serial_ = serial;
  }
  std::uint32_t rows() const { return spec_.rows_of(index_); }
  // Returns the size of its values and state together.
  std::size_t bytes() const { return records_.size(); }
  // Counts its changes, from a start that tells it from other parts. Never 0.
  std::uint64_t version() const { return version_; }
  void set_version(std::uint64_t version) { version_ = version; }

  void read(const protocol::PartRows& head, std::byte* to) const;

  // Takes all the memory that commit() needs, and changes nothing.
  Change prepare(protocol::WriteKind kind, std::span<const Contribution> contributions,
                 const UpdateTerms& terms) const;
  // These wait for the device.
  void commit(const Change& change);
  VariableStats stats() const;

  // These serve checkpoints, and the last three wait for the device. Elements are counted within
  // the whole variable. Their Records hold the values as weights, and the state slot after slot.
  std::uint64_t steps() const { return steps_; }
  std::uint64_t skipped_rows() const { return skipped_rows_; }
  std::uint64_t first_element() const { return spec_.first_row(index_) * width_; }
  std::uint64_t end_element() const { return spec_.first_row(index_ + 1) * width_; }
  Records copy_out(std::uint64_t first, std::uint64_t count, const BufferPool& pool) const;
  // Takes the elements that fall within this part. State that is left out stays as it is.
  void copy_in(std::uint64_t first, const Records& elements);
  // Gives it fresh optimizer state, and these counts.
  void restart(std::uint64_t steps, std::uint64_t skipped_rows);

 private:
  std::size_t slots() const { return spec_.is_trainable ? slot_count(spec_.optimizer.kind) : 0; }
  void copy_rows(std::uint32_t count, RowsRef<const std::uint32_t> from,
                 RowsRef<std::uint32_t> to) const;
  void add_to_sum(Change& change, const Contribution& contribution,
                  std::span<const std::uint32_t> touched, std::byte* sum, float factor) const;
  void update_floats(const Change& change);

  Stager& stager_;
  Device& device_;
  VariableSpec spec_;
  std::uint32_t index_;
  std::uint32_t width_;
  std::size_t value_bytes_;
  MemoryBudget::Charge charge_;
  Buffer records_;  // the values, then each slot of state
  std::uint64_t version_ = 1 + spec_.part_id(index_) / 2;
  std::uint64_t serial_ = 0;
  std::uint64_t steps_ = 0;
  std::uint64_t skipped_rows_ = 0;
};

}  // namespace hotrow
