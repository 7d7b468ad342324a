// An InputReader opens the splits of a list of inputs, whatever their format.

#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>

#include "host/data/dataset.h"
#include "host/data/inputs.h"
#include "host/data/read_ahead.h"
#include "host/data/split.h"

namespace hotrow::data {

class ParquetTable;
class TextFile;

// Its errors are InvalidArgument, and name the file, line and column. Thread-safe.
class InputReader {
 public:
  // The inputs must have been inspected, apart from pipes.
  InputReader(Dataset dataset, std::vector<Input> inputs)
      : dataset_(std::move(dataset)), inputs_(std::move(inputs)) {}

  const Dataset& dataset() const { return dataset_; }
  const std::vector<Input>& inputs() const { return inputs_; }

  std::unique_ptr<SplitReader> open(const Split& split) const;
  // Returns a sequence of all the pieces, in the inputs' order. This reader must outlive it.
  ReadAhead<Piece>::Sequence in_order() const;

 private:
  // Keeps what the start or the footer of each file says, for the file's other splits.
  template <class Opened>
  class Cache {
   public:
    using Pointer = std::shared_ptr<const Opened>;
    explicit Cache(std::size_t capacity) : capacity_(capacity) {}
    Pointer get(std::uint32_t input, const std::function<Pointer()>& open);

   private:
    std::size_t capacity_;
    Mutex mutex_;
    std::map<std::uint32_t, std::shared_future<Pointer>> entries_ HOTROW_GUARDED_BY(mutex_);
    std::deque<std::uint32_t> oldest_first_ HOTROW_GUARDED_BY(mutex_);
  };

  std::unique_ptr<SplitReader> open_stream(const Input& input) const;

  Dataset dataset_;
  std::vector<Input> inputs_;
  mutable Cache<TextFile> texts_{16384};
  // Each of these holds a descriptor, and a footer that may be large.
  mutable Cache<ParquetTable> tables_{128};
};

}  // namespace hotrow::data
