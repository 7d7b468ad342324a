#include "host/data/input_reader.h"

#include "host/base/log.h"
#include "host/data/parquet/parquet_table.h"
#include "host/data/text/text_splits.h"

namespace hotrow::data {
namespace {

void log_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) log_info(note);
}

}  // namespace

template <class Opened>
auto InputReader::Cache<Opened>::get(std::uint32_t input, const std::function<Pointer()>& open)
    -> Pointer {
  std::shared_future<Pointer> entry;
  {
    const Lock lock(mutex_);
    if (!entries_.contains(input)) {
      if (entries_.size() == capacity_) {
        entries_.erase(oldest_first_.front());
        oldest_first_.pop_front();
      }
      // Being deferred, it runs in the first call of get() below, which any others wait for.
      entries_[input] = std::async(std::launch::deferred, open);
      oldest_first_.push_back(input);
    }
    entry = entries_[input];
  }
  try {
    return entry.get();
  } catch (const Error&) {
    // A bucket may answer the next time.
    const Lock lock(mutex_);
    entries_.erase(input);
    std::erase(oldest_first_, input);
    throw;
  }
}

std::unique_ptr<SplitReader> InputReader::open(const Split& split) const {
  const Input& input = inputs_[split.input];
  if (input.layout == Layout::kRowGroups) {
    const auto open_table = [this, &input] {
      return std::make_shared<ParquetTable>(dataset_, input);
    };
    return read_row_groups(tables_.get(split.input, open_table), split.begin, split.end);
  }
  if (split.begin == 0 && split.end == Split::kToTheEnd) return open_stream(input);
  const auto open_text = [this, &input] {
    LineReader lines(input, dataset_.text.encoding);
    return std::make_shared<TextFile>(dataset_, input, lines);
  };
  return read_byte_range(texts_.get(split.input, open_text), split.begin, split.end);
}

// A pipe has not been inspected, so only now does it show what it holds.
std::unique_ptr<SplitReader> InputReader::open_stream(const Input& input) const {
  ByteStream bytes = reading(input, [&] { return ByteStream::open(input.path); });
  const bool is_new = is_pipe(input.path);
  if (is_new && reading(input, [&] { return is_parquet(bytes); })) {
    Input copied = input;
    const FileDescriptor copy = spool(std::move(bytes), copied);
    const auto table = std::make_shared<ParquetTable>(dataset_, copied);
    log_notes(table->notes());
    return read_row_groups(table, 0, Split::kToTheEnd);
  }
  LineReader lines(input, std::move(bytes), dataset_.text.encoding);
  const auto text = std::make_shared<TextFile>(dataset_, input, lines);
  if (is_new) log_notes(text->notes());
  return read_stream(text, std::move(lines));
}

ReadAhead<Piece>::Sequence InputReader::in_order() const {
  return [this, next = 0U,
          reader = std::shared_ptr<SplitReader>()](const std::stop_token& /*stop*/) mutable {
    while (true) {
      if (SplitReader::Conversion piece = reader == nullptr ? nullptr : reader->next())
        return piece;
      reader.reset();
      if (next == inputs_.size()) return SplitReader::Conversion();
      reader = open({next++});
    }
  };
}

}  // namespace hotrow::data
