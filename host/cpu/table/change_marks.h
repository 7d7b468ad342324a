// ChangeMarks holds the RowMark of each of a partition's rows, and which buckets are the homes of
// changed ones. A step sets two bits for each key, and a save passes over 64 buckets at a time.

#pragma once

#include <cstdint>
#include <vector>

#include "host/backend/changes.h"
#include "host/cpu/runtime/simd.h"

namespace hotrow::cpu {

class ChangeMarks {
 public:
  explicit ChangeMarks(std::uint64_t salt) : removed_(salt) {}

  void hold_rows(std::size_t rows) {
    changed_.hold(rows);
    new_.hold(rows);
  }
  // Call it for each new index. If `has_rows`, any of its buckets may be the home of a changed one.
  void use_index(std::size_t buckets, bool has_rows) {
    homes_.words.assign(ceil_div(buckets, Bits::kPerWord), has_rows ? ~std::uint64_t{0} : 0);
  }

  bool is_changed(std::uint32_t row) const { return changed_.test(row); }
  RowMark of(std::uint32_t row) const {
    if (!is_changed(row)) return RowMark::kSaved;
    return new_.test(row) ? RowMark::kNew : RowMark::kChanged;
  }
  void set(std::uint32_t row, RowMark mark) {
    changed_.set(row, mark != RowMark::kSaved);
    new_.set(row, mark == RowMark::kNew);
  }
  void note_change(std::uint32_t row, std::uint32_t home) {
    changed_.set(row, true);
    homes_.set(home, true);
  }
  // Fetches what note_change() will write.
  void prefetch_change(std::uint32_t row, std::uint32_t home) const {
    prefetch(&changed_.words[row / Bits::kPerWord]);
    prefetch(&homes_.words[home / Bits::kPerWord]);
  }

  // Returns the first bucket from `from` on that may be the home of a changed row, or one that is
  // at least `end`.
  std::uint32_t next_home(std::uint32_t from, std::uint32_t end) const {
    while (from < end && !homes_.test(from)) {
      const bool is_word_empty = homes_.words[from / Bits::kPerWord] == 0;
      from = is_word_empty ? (from | (Bits::kPerWord - 1)) + 1 : from + 1;
    }
    return from;
  }
  void clear_home(std::uint32_t bucket) { homes_.set(bucket, false); }

  RemovedKeys& removed() { return removed_; }

 private:
  struct Bits {
    static constexpr std::size_t kPerWord = 64;

    std::vector<std::uint64_t> words;

    void hold(std::size_t bits) { words.resize(std::max(words.size(), ceil_div(bits, kPerWord))); }
    bool test(std::uint32_t at) const { return (words[at / kPerWord] >> at % kPerWord & 1) != 0; }
    void set(std::uint32_t at, bool is_on) {
      const std::uint64_t bit = std::uint64_t{1} << at % kPerWord;
      std::uint64_t& word = words[at / kPerWord];
      word = is_on ? word | bit : word & ~bit;
    }
  };

  Bits changed_, new_;  // by row
  Bits homes_;          // by bucket
  RemovedKeys removed_;
};

}  // namespace hotrow::cpu
