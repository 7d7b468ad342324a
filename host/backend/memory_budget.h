// A MemoryBudget counts bytes against a limit, 0 meaning none. It is thread-safe.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "hotrow/error.h"

namespace hotrow {

class MemoryBudget {
 public:
  // Bytes that are counted until this is destroyed.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() {
      if (budget_ != nullptr) budget_->used_ -= bytes_;
    }

    std::size_t bytes() const { return bytes_; }
    // Takes over the bytes of another charge, which must be to the same budget.
    void add(Charge other) { bytes_ += std::exchange(other.bytes_, 0); }

   private:
    friend class MemoryBudget;
    Charge(MemoryBudget* budget, std::size_t bytes) : budget_(budget), bytes_(bytes) {}

    MemoryBudget* budget_ = nullptr;
    std::size_t bytes_ = 0;
  };

  explicit MemoryBudget(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return used_; }
  std::size_t remaining() const { return limit_ == 0 ? ~std::size_t{0} : limit_ - used_; }

  Charge charge(std::size_t bytes) {
    std::size_t used = used_;
    do {
      if (limit_ != 0 && used + bytes > limit_) {
        throw OutOfMemory(std::to_string(bytes) + " more bytes would pass the memory limit of " +
                          std::to_string(limit_) + ", of which " + std::to_string(used) +
                          " are in use");
      }
    } while (!used_.compare_exchange_weak(used, used + bytes));
    return {this, bytes};
  }

 private:
  std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

// Returns allocate(slack), where a slack of 1 asks for all the room to spare that is usual and 0
// for none. It lowers the slack for as long as memory runs out, so spare room never costs a
// request.
template <class Allocate>
auto with_slack(const Allocate& allocate) {
  for (double slack = 1;; slack = slack > 0.1 ? slack / 4 : 0) {
    try {
      return allocate(slack);
    } catch (const OutOfMemory&) {
      if (slack == 0) throw;
    }
  }
}

inline std::size_t share_of(std::size_t spare, double slack) {
  return static_cast<std::size_t>(static_cast<double>(spare) * slack);
}

class TableFull : public OutOfMemory {
 public:
  TableFull(const std::string& name, std::size_t rows, const std::string& cause)
      : OutOfMemory("table '" + name + "' cannot grow to " + std::to_string(rows) +
                    " rows: " + cause),
        table_(std::make_shared<const std::string>(name)) {}

  const std::string& table() const { return *table_; }

 private:
  std::shared_ptr<const std::string> table_;  // so that a copy cannot throw
};

inline constexpr std::size_t kNoRowLimit = ~std::size_t{0};

inline void require_within_limit(const std::string& table, std::size_t rows, std::size_t limit) {
  if (rows > limit) throw TableFull(table, rows, "this shard may hold " + std::to_string(limit));
}

}  // namespace hotrow
