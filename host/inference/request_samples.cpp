#include "host/inference/request_samples.h"

#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/cells.h"

namespace hotrow::inference {
namespace {

using data::Column;
using data::Role;

// Reads the rows of one tensor as a column. Its errors are data::BadLine.
class TensorCells {
 public:
  TensorCells(const InputTensor& tensor, const Column& column, const data::Schema& schema)
      : tensor_(tensor),
        column_(column),
        mark_(schema.decimal),
        is_table_(schema.format == data::Format::kTable) {}

  void read_numbers(std::size_t row, std::span<float> numbers) {
    const std::span<const Element> cells = cells_of(row);
    if (column_.role == Role::kVector && is_one_text(cells))
      return data::parse_vector(text_of(cells.front()), column_.list, mark_, numbers);
    if (cells.size() > numbers.size()) data::throw_longer_than_vector(numbers.size());
    std::ranges::fill(numbers, 0.F);
    std::ranges::transform(cells, numbers.begin(),
                           [&](const Element& cell) { return number_in(cell); });
  }

  Key read_id(std::size_t row) {
    const std::string_view text = id_text_of(cells_of(row).front());
    return column_.role == Role::kHexId ? data::hex_key_of(text) : data::parse_id(text, column_);
  }

  // A row of one element is a list as a file has it. In a longer one, each element is an item, and
  // empty ones pad it.
  void read_bag(std::size_t row, data::BagColumn& bag) {
    const std::span<const Element> cells = cells_of(row);
    if (!is_table_) {
      for (const Element& cell : cells) read_words(id_text_of(cell), bag);
    } else if (is_one_text(cells)) {
      parse_bag(text_of(cells.front()), column_,
                [&](Key key, float weight) { bag.add(key, weight); });
    } else {
      for (const Element& cell : cells) {
        const std::string_view item = id_text_of(cell);
        if (item.empty()) continue;
        const auto [key, weight] = data::parse_item(item, column_);
        bag.add(key, weight);
      }
    }
    bag.end_row();
  }

 private:
  std::span<const Element> cells_of(std::size_t row) const {
    return std::span(tensor_.elements).subspan(row * tensor_.columns, tensor_.columns);
  }

  static bool is_one_text(std::span<const Element> cells) {
    return cells.size() == 1 && std::holds_alternative<std::string_view>(cells.front());
  }

  // The features of libsvm, libffm and Vowpal Wabbit have blanks between them.
  static void read_words(std::string_view text, data::BagColumn& bag) {
    for (std::size_t start = 0; start < text.size();) {
      const std::string_view word = text.substr(start, text.find_first_of(" \t|", start) - start);
      start += word.size() + 1;
      if (word.empty()) continue;
      if (std::ranges::count(word, ':') > 1)
        throw data::BadLine("should have index:value with no field, not " + data::shown(word));
      const auto [key, weight] = data::parse_weighted_id(word);
      bag.add(key, weight);
    }
  }

  float number_in(const Element& cell) {
    if (const auto* const flag = std::get_if<bool>(&cell)) return *flag ? 1 : 0;
    if (const auto* const real = std::get_if<Real>(&cell);
        real != nullptr && std::isfinite(static_cast<float>(real->value)))
      return data::number_for(column_.role, static_cast<float>(real->value));
    const bool is_text = std::holds_alternative<std::string_view>(cell);
    return data::parse_cell_number(text_of(cell), column_.role,
                                   is_text ? mark_ : data::Decimal::kUnstated);
  }

  std::string_view id_text_of(const Element& cell) {
    const auto* const real = std::get_if<Real>(&cell);
    if (real != nullptr && std::abs(real->value) > (real->is_single ? 0x1p24 : 0x1p53)) {
      throw data::BadLine(
          fmt::format("has {}, an id that has lost its last digits: send ids as integers or text",
                      real->value));
    }
    return text_of(cell);
  }

  // The result lasts until the next call.
  std::string_view text_of(const Element& cell) {
    if (const auto* const text = std::get_if<std::string_view>(&cell)) return data::trimmed(*text);
    text_.clear();
    if (const auto* const flag = std::get_if<bool>(&cell)) text_ = *flag ? "true" : "false";
    if (const auto* const whole = std::get_if<std::int64_t>(&cell)) text_ = fmt::to_string(*whole);
    if (const auto* const whole = std::get_if<std::uint64_t>(&cell)) text_ = fmt::to_string(*whole);
    if (const auto* const real = std::get_if<Real>(&cell);
        real != nullptr && !std::isnan(real->value)) {
      const auto single = static_cast<float>(real->value);
      text_ = real->is_single && std::isfinite(single) ? fmt::to_string(single)
                                                       : fmt::to_string(real->value);
    }
    return text_;
  }

  const InputTensor& tensor_;
  const Column& column_;
  data::Decimal mark_;
  bool is_table_;
  std::string text_;
};

// Returns each column's tensor, by the column's name. Names match as those of a header do.
std::map<std::string, const InputTensor*> match_inputs(const data::Schema& schema,
                                                       const std::vector<InputTensor>& inputs) {
  std::map<std::string_view, const Column*> columns;
  for (const Column& column : schema.columns) {
    columns[data::untyped_name(column.name)] = &column;
    columns[column.name] = &column;
  }
  std::map<std::string, const InputTensor*> tensors;
  for (const InputTensor& input : inputs) {
    auto found = columns.find(input.name);
    if (found == columns.end())
      found = columns.find(data::untyped_name(data::canonical_name(data::trimmed(input.name))));
    require(found != columns.end(), "the model has no input {}; its metadata lists them",
            data::shown(input.name));
    const Column& column = *found->second;
    require(tensors.emplace(column.name, &input).second, "the request has input {} twice",
            data::shown(column.name));
    require(input.rows == inputs.front().rows, "input {} has {} rows, but {} has {}",
            data::shown(input.name), input.rows, data::shown(inputs.front().name),
            inputs.front().rows);
    require(input.columns == 1 || column.is_list() || column.role < Role::kNumber,
            "input {} takes one value for each row, not {}", data::shown(input.name),
            input.columns);
  }
  std::vector<std::string> missing;
  for (const Column& column : schema.columns) {
    if (column.role >= Role::kNumber && !tensors.contains(column.name))
      missing.push_back(column.name);
  }
  require(missing.empty(), "the request lacks the inputs {}",
          printable(fmt::to_string(fmt::join(missing, ", "))));
  return tensors;
}

}  // namespace

data::Samples samples_of(const data::Schema& schema, const std::vector<InputTensor>& inputs) {
  const std::map<std::string, const InputTensor*> tensors = match_inputs(schema, inputs);
  const std::size_t rows = inputs.front().rows;
  require(rows <= kMaxRequestRows, "the request has {} rows, and the limit is {}", rows,
          kMaxRequestRows);
  const auto each_row = [&](const Column& column, const auto& read) {
    const InputTensor& tensor = *tensors.at(column.name);
    TensorCells cells(tensor, column, schema);
    for (std::size_t row = 0; row < rows; ++row) {
      try {
        read(cells, row);
      } catch (const data::BadLine& fault) {
        throw InvalidArgument(
            fmt::format("input {}, at index {}, {}", data::shown(tensor.name), row, fault.what()));
      }
    }
  };

  const data::SampleShape shape = schema.shape();
  data::Samples samples(shape, rows);
  samples.resize(rows);
  std::ranges::fill(samples.targets(), data::kNoLabel);
  std::size_t place = 0;
  for (const Column& column : schema.numbers()) {
    each_row(column, [&](TensorCells& cells, std::size_t row) {
      cells.read_numbers(row, samples.numeric().subspan(row * shape.numbers + place, column.width));
    });
    place += column.width;
  }
  data::take_logarithms(samples.numeric());
  place = 0;
  for (const Column& column : schema.fields()) {
    each_row(column, [&](TensorCells& cells, std::size_t row) {
      if (column.is_bag()) return cells.read_bag(row, samples.bags(place - shape.ids));
      samples.ids(place)[row] = cells.read_id(row);
    });
    ++place;
  }
  return samples;
}

}  // namespace hotrow::inference
