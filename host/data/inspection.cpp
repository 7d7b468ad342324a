#include "host/data/inspection.h"

#include <atomic>
#include <cmath>
#include <map>
#include <numeric>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/data/columns/infer_schema.h"
#include "host/data/input_reader.h"
#include "host/data/parquet/parquet_table.h"
#include "host/data/text/decoders.h"
#include "host/data/text/read_head.h"
#include "host/data/text/sparse_rows.h"
#include "host/data/text/text_splits.h"

namespace hotrow::data {
namespace {

FileHead head_of(const Input& input, const TextOptions& options,
                 const std::vector<std::string>& known_names) {
  ByteStream bytes = reading(input, [&] { return ByteStream::open(input.path); });
  if (reading(input, [&] { return is_parquet(bytes); })) return read_parquet_head(input);
  LineReader lines(input, std::move(bytes), options.encoding);
  return read_head(lines, options, known_names);
}

// Returns the name and the head of the first input that has data.
std::pair<std::string, FileHead> first_head(const std::vector<Input>& inputs,
                                            const TextOptions& options,
                                            const std::vector<std::string>& known_names) {
  for (const Input& input : inputs) {
    FileHead head = head_of(input, options, known_names);
    if (!head.has_data && input.may_be_empty()) continue;
    require_rows(head, input.name);
    return {input.name, std::move(head)};
  }
  throw InvalidArgument("the training files hold no samples");
}

struct Findings {
  Input input;
  std::vector<std::string> notes{};
  // A file that was left for another inspector is taken to have samples.
  bool has_samples = true;
  // This is 0 unless the file is text and its start was read.
  double rows_per_byte = 0;
};

// Counts the bytes that are read through it.
class CountedFile final : public File {
 public:
  explicit CountedFile(const std::string& path) : file_(open_file(path)) {}

  std::uint64_t size() const override { return file_->size(); }
  std::size_t read(std::uint64_t offset, std::span<char> into) const override {
    const std::size_t count = file_->read(offset, into);
    count_ += count;
    return count;
  }
  std::uint64_t count() const { return count_; }

 private:
  std::unique_ptr<File> file_;
  mutable std::atomic<std::uint64_t> count_ = 0;
};

Findings inspect_parquet(const Dataset& dataset, Input input) {
  const ParquetTable table(dataset, input);
  input.layout = Layout::kRowGroups;
  input.row_groups = table.row_groups();
  input.rows = std::accumulate(input.row_groups.begin(), input.row_groups.end(), std::uint64_t{0});
  return {input, table.notes(), input.rows != 0};
}

Findings inspect_one(const Dataset& dataset, Input input, bool checks_stream) {
  if (is_pipe(input.path)) return {input};
  const auto file = reading(input, [&] { return std::make_shared<CountedFile>(input.path); });
  input.bytes = file->size();
  ByteStream bytes(file, 0, 0);
  if (reading(input, [&] { return is_parquet(bytes); })) return inspect_parquet(dataset, input);
  if (!checks_stream && reading(input, [&] { return is_compressed(bytes); })) return {input};

  LineReader lines(input, std::move(bytes), dataset.text.encoding);
  const auto text = std::make_shared<TextFile>(dataset, input, lines);
  if (text->can_be_cut()) input.layout = Layout::kByteRanges;
  Findings found{input, text->notes(), false};
  if (!text->has_data()) return found;
  const auto decoded = static_cast<double>(lines.consumed() + lines.unread().size());
  found.rows_per_byte = decoded / static_cast<double>(file->count()) / text->bytes_per_row();
  const std::unique_ptr<SplitReader> rows = read_stream(text, std::move(lines), 1);
  for (SplitReader::Conversion row; !found.has_samples && (row = rows->next());)
    found.has_samples = row().samples.size() != 0;
  return found;
}

}  // namespace

Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags, const Schema* earlier) {
  std::vector<std::string> known_names = usual_label_names();
  if (!flags.labels.empty()) {
    const std::string& label = flags.labels.front();
    known_names.clear();
    for (const std::string& name : {label, label.substr(0, label.find(','))})
      known_names.emplace_back(untyped_name(canonical_name(name)));
  }
  require((flags.positive.empty() && !flags.threshold) || flags.losses.empty() ||
              std::ranges::count(flags.losses, Loss::kLogistic) != 0,
          "--positive and --threshold make clicks, which --loss squared does not predict");
  if (earlier != nullptr && earlier->has_names && flags.labels.empty())
    known_names.emplace_back(untyped_name(earlier->targets().front().name));
  const auto [name, head] = first_head(inputs, options, known_names);
  try {
    Schema schema = head.format == Format::kTable
                        ? infer_table_schema(head, options.decimal, flags, earlier)
                        : infer_sparse_schema(head, flags);
    schema.decimal = options.decimal;
    schema.validate();
    return schema;
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(name + ": " + error.what());
  }
}

bool has_other_columns(const std::vector<Input>& inputs, const TextOptions& options,
                       const Schema& schema) {
  if (!schema.has_names) return false;
  std::vector<std::string> known;
  known.reserve(schema.columns.size());
  for (const Column& column : schema.columns) known.emplace_back(untyped_name(column.name));
  std::vector<std::string> names = first_head(inputs, options, known).second.names;
  std::erase(names, "");
  std::size_t shared = 0;
  bool lacks_one = false;
  for (std::size_t i = 0; i < known.size(); ++i) {
    const bool is_there = std::ranges::count(names, known[i]) != 0;
    shared += is_there ? 1 : 0;
    lacks_one |= !is_there && schema.columns[i].role >= Role::kNumber;
  }
  const bool has_labels = std::ranges::all_of(schema.targets(), [&](const Column& target) {
    return std::ranges::count(names, untyped_name(target.name)) != 0;
  });
  return has_labels && (lacks_one || shared < names.size());
}

void inspect(const Dataset& dataset, std::vector<Input>& inputs, const Inspector& inspector) {
  // The first file of each layout gives the rows for each byte in all of them, so that their
  // estimates are in proportion to their sizes. Every inspector therefore reads that one.
  std::map<Layout, double> rows_per_byte;
  bool has_samples = inputs.empty();
  const auto next_job = [&, index = std::size_t{0}](const std::stop_token& /*stop*/) mutable {
    if (index == inputs.size()) return ReadAhead<Findings>::Job();
    const bool is_own = index % inspector.count == inspector.index % inspector.count;
    return ReadAhead<Findings>::Job(
        std::bind_front(inspect_one, std::cref(dataset), inputs[index++], is_own));
  };
  ReadAhead<Findings> all({next_job}, inspector.threads, std::size_t{2} * inspector.threads);
  std::vector<Input> inspected;
  while (std::optional<Findings> found = all.take()) {
    double& rate = rows_per_byte[found->input.layout];
    const bool is_text = found->input.layout != Layout::kRowGroups;
    if (is_text && rate == 0 && found->rows_per_byte == 0 && found->has_samples)
      found = inspect_one(dataset, found->input, true);
    if (rate == 0) rate = found->rows_per_byte;
    Input& input = inspected.emplace_back(std::move(found->input));
    // Every inspector has read the start of plain text, which may have rows of quite another
    // length.
    const bool is_unlike =
        input.layout == Layout::kByteRanges && std::abs(found->rows_per_byte - rate) > rate / 10;
    if (is_text)
      input.rows = std::llround((is_unlike ? found->rows_per_byte : rate) *
                                static_cast<double>(input.bytes));
    for (const std::string& note : found->notes) log_info(note);
    require(found->has_samples || input.may_be_empty(), "{} holds no samples", input.name);
    has_samples |= found->has_samples;
  }
  require(has_samples, "{} and the files beside it hold no samples",
          inputs.empty() ? "" : inputs.front().name);
  inputs = std::move(inspected);
}

bool has_at_most(std::uint64_t samples, const Dataset& dataset, const std::vector<Input>& inputs,
                 unsigned threads) {
  // An estimate may be far out, so it is trusted only where counting would be slow.
  constexpr std::uint64_t kAlwaysCountedBytes = 64 << 20;
  std::uint64_t known = 0;
  std::uint64_t estimated = 0;
  std::uint64_t bytes = 0;
  for (const Input& input : inputs) {
    (input.layout == Layout::kRowGroups ? known : estimated) += input.rows;
    bytes += input.bytes;
  }
  if (known + (bytes > kAlwaysCountedBytes ? estimated / 2 : 0) > samples) return false;
  const InputReader reader(dataset.without_log(), inputs);
  ReadAhead<Piece> pieces({reader.in_order()}, threads, std::size_t{2} * threads);
  for (std::uint64_t count = 0; count <= samples;) {
    const std::optional<Piece> piece = pieces.take();
    if (!piece) return true;
    count += piece->samples.size();
  }
  return false;
}

}  // namespace hotrow::data
