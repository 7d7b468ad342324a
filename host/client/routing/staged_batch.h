// A StagedBatch turns a caller's spans into a Batch. It checks their sizes, and on a GPU copies
// those that are in host memory to the device and back.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/backend/device.h"
#include "host/rows/table_spec.h"

namespace hotrow {

struct DeclaredTable {
  // This is the first declaration, which may have no optimizer.
  TableSpec spec;
  // This is empty while no table has that name and dim. It changes, so it is read only while the
  // session is locked.
  std::optional<std::uint32_t> number{};
};

// Throws InvalidArgument if the table has none.
std::uint32_t number_of(const DeclaredTable& table);

// A caller's rows or gradients, in whichever precision they have.
struct OperandRows {
  OperandRows() = default;
  template <class Bits = const std::uint16_t>
  explicit OperandRows(std::span<const float> floats, NarrowRows<Bits> narrow = {})
      : bytes(narrow.precision == Precision::kFloat32 ? std::as_bytes(floats)
                                                      : std::as_bytes(narrow.values)),
        precision(narrow.precision) {}

  std::span<const std::byte> bytes;
  Precision precision = Precision::kFloat32;
};

// One Lookup or Gradient, or the arguments of an assign or erase.
struct Operand {
  const DeclaredTable* table = nullptr;
  std::span<const Key> keys{};
  OperandRows rows{};
  Bags bags{};
  std::size_t stride = 0;
  std::optional<double> lr{};
};

// What an operation does with its operands' rows.
enum class RowUse : std::uint8_t { kInput, kOutput, kNone };

class StagedBatch {
 public:
  // Throws InvalidArgument, naming the table. `pool` must serve only this device's queue. `homes`
  // is by operand, or empty if none has one.
  StagedBatch(Device& device, BufferPool pool, std::span<const Operand> operands,
              std::span<const std::uint32_t> homes, RowUse use);

  Batch batch() const { return Batch(entries_); }

  // Copies outputs to the caller's host memory, waiting for the device if there are any.
  void copy_back();

 private:
  struct HostOutput {
    Buffer packed;
    Feature destination;
    std::uint32_t dim;
  };

  Feature place(Feature feature, const Operand& operand, RowUse use);
  template <class T>
  const T* place_input(std::span<const T> values);

  Device* device_;
  BufferPool pool_;
  std::vector<Batch::Entry> entries_;
  std::vector<Buffer> inputs_;
  std::vector<HostOutput> outputs_;
};

}  // namespace hotrow
