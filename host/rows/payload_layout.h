// A PayloadLayout says where things lie in a message's payload: each table's keys, then each
// table's packed rows. It is part of the wire protocol.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "host/base/buffer.h"
#include "host/rows/precision.h"

namespace hotrow {

enum class Contents : std::uint8_t { kKeys, kRows, kKeysAndRows };

class PayloadLayout {
 public:
  // As floats, each table's rows start on 16 bytes, so that kernels can use their widest loads.
  static std::size_t padded_key_bytes(std::size_t keys) {
    return round_up<std::size_t>(keys * sizeof(Key), 16);
  }
  static std::size_t padded_values(std::size_t rows, std::size_t dim) {
    return round_up<std::size_t>(rows * dim, 4);
  }

  // Each of `tables` has a count and a dim. Throws InvalidArgument if the payload would be larger
  // than a message may be.
  template <class Tables>
  PayloadLayout(const Tables& tables, Contents contents, Precision precision = Precision::kFloat32)
      : contents_(contents), precision_(precision) {
    check_precision();
    for (const auto& table : tables) append(table.count, table.dim);
  }

  std::size_t tables() const { return starts_.size(); }
  Precision precision() const { return precision_; }
  std::size_t key_bytes() const { return padded_key_bytes(keys_); }
  std::size_t bytes() const { return key_bytes() + values_ * bytes_per_value(precision_); }

  Key* keys(const Buffer& payload, std::size_t table) const {
    return payload.as<Key>() + starts_[table].key;
  }
  Buffer all_rows(const Buffer& payload) const {
    return payload.slice(key_bytes(), bytes() - key_bytes());
  }
  // `floats` is all_rows(), widened if it has 16 bits.
  float* rows(const Buffer& floats, std::size_t table) const {
    return floats.as<float>() + starts_[table].value;
  }

 private:
  struct Start {
    std::size_t key;
    std::size_t value;
  };

  void check_precision() const;
  void append(std::uint32_t count, std::uint32_t dim);

  Contents contents_;
  Precision precision_;
  std::vector<Start> starts_;
  std::size_t keys_ = 0;
  std::size_t values_ = 0;
};

}  // namespace hotrow
