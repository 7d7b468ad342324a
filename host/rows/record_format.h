// A RecordFormat gives the layout and first contents of a table's records. A record is a row's
// weights followed by its optimizer state, slot after slot.

#pragma once

#include <algorithm>
#include <cstdint>

#include "host/rows/initializer.h"
#include "host/rows/precision.h"

namespace hotrow {

// Rounds a table's weights to 16 bits. Those beyond the format's range become its largest.
class Rounding {
 public:
  // Rounds to the nearest.
  Rounding() = default;
  // Rounds stochastically, by a hash of these arguments and the column. `step` counts from 1.
  HOTROW_HD Rounding(std::uint64_t seed, Key key, std::uint64_t step)
      : is_stochastic_(true), row_noise_(hash_key(key, seed + step * kGoldenRatio)) {}

  template <class Format>
  HOTROW_HD std::uint16_t narrow(float weight, std::uint32_t column) const {
    weight = std::max(-Format::kLargest, std::min(weight, +Format::kLargest));
    return is_stochastic_ ? Format::narrow_by_chance(weight, noise(column))
                          : Format::narrow(weight);
  }

  // Returns 16 random bits. It multiplies only 32-bit numbers, so a loop over columns vectorises.
  HOTROW_HD std::uint32_t noise(std::uint32_t column) const {
    std::uint32_t x = static_cast<std::uint32_t>(row_noise_) + column * 0x9e3779b9;
    x = (x ^ x >> 16 ^ static_cast<std::uint32_t>(row_noise_ >> 32)) * 0x85ebca6b;
    return ((x ^ x >> 13) * 0xc2b2ae35) >> 16;
  }

 private:
  bool is_stochastic_ = false;
  std::uint64_t row_noise_ = 0;
};

// An index into a record counts its values, whatever their width.
struct RecordFormat {
  std::uint32_t dim = 0;
  std::uint32_t floats = 0;
  // Floats from one record to the next: whole 32-byte sectors, or a power of two below that.
  std::uint32_t stride = 0;
  // Floats from a record to its state, which is `dim` unless the weights have 16 bits.
  std::uint32_t state_offset = 0;
  Precision precision = Precision::kFloat32;
  // Whether the table's policy needs a Usage for each row.
  bool keeps_usage = false;
  float initial_state = 0;
  InitializerSpec initializer;
  std::uint64_t seed = 0;

  HOTROW_HD bool is_narrow() const { return precision != Precision::kFloat32; }
  HOTROW_HD std::uint32_t state_floats() const { return floats - dim; }
  HOTROW_HD float initial_value(Key key, std::uint32_t index) const {
    return index < dim ? initializer.value(hash_key(key, seed), index) : initial_slot_value(index);
  }
  HOTROW_HD float initial_slot_value(std::uint32_t index) const {
    return index < 2 * dim ? initial_state : 0;
  }

  // These access one value, for code that need not be fast. A weight is rounded to the nearest.
  HOTROW_HD float load(const float* record, std::uint32_t index) const {
    if (index >= dim) return record[state_offset + index - dim];
    if (!is_narrow()) return record[index];
    const std::uint16_t bits = reinterpret_cast<const std::uint16_t*>(record)[index];
    return precision == Precision::kFloat16 ? Float16::widen(bits) : BFloat16::widen(bits);
  }
  HOTROW_HD void store(float* record, std::uint32_t index, float value) const {
    if (index >= dim || !is_narrow()) {
      record[index < dim ? index : state_offset + index - dim] = value;
      return;
    }
    reinterpret_cast<std::uint16_t*>(record)[index] =
        precision == Precision::kFloat16 ? Rounding().narrow<Float16>(value, index)
                                         : Rounding().narrow<BFloat16>(value, index);
  }
};

}  // namespace hotrow
