#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/parquet/arrow/arrow.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kLevelsAtOnce = 1024;
template <class T>
using Levels = std::array<T, kLevelsAtOnce>;
constexpr double kSecondsInDay = 86400;

double units_in_second(parquet::LogicalType::TimeUnit::unit unit) {
  if (unit == parquet::LogicalType::TimeUnit::MILLIS) return 1e3;
  return unit == parquet::LogicalType::TimeUnit::MICROS ? 1e6 : 1e9;
}

// Appends the values of one column to ColumnValues, in the form of their ValueType.
class ValueWriter {
 public:
  explicit ValueWriter(const parquet::ColumnDescriptor& column)
      : column_(column), logical_(*column.logical_type()), type_(value_type(column)) {
    if (logical_.is_time())
      units_ = units_in_second(static_cast<const parquet::TimeLogicalType&>(logical_).time_unit());
    if (logical_.is_timestamp()) {
      units_ =
          units_in_second(static_cast<const parquet::TimestampLogicalType&>(logical_).time_unit());
    }
  }

  template <class Value>
  void append(std::span<const Value> values, std::span<const std::uint8_t> is_null,
              ColumnValues& into) const {
    if constexpr (std::is_floating_point_v<Value>) {
      into.reals.insert(into.reals.end(), values.begin(), values.end());
    } else if constexpr (std::is_integral_v<Value>) {
      append_integers(values, is_null, into);
    } else if constexpr (std::is_same_v<Value, parquet::Int96>) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const std::int64_t micros = is_null[i] != 0 ? 0 : parquet::Int96GetMicroSeconds(values[i]);
        into.reals.push_back(static_cast<double>(micros) / 1e6);
      }
    } else {
      append_bytes(values, is_null, into);
    }
  }

 private:
  template <class Value>
  void append_integers(std::span<const Value> values, std::span<const std::uint8_t> is_null,
                       ColumnValues& into) const {
    if (type_ == ValueType::kUnsigned && sizeof(Value) == 4) {
      for (const Value value : values) into.integers.push_back(static_cast<std::uint32_t>(value));
    } else if (type_ <= ValueType::kBoolean) {
      into.integers.insert(into.integers.end(), values.begin(), values.end());
    } else if (type_ <= ValueType::kTimestamp) {
      const double seconds = type_ == ValueType::kDate ? kSecondsInDay : 1;
      for (const Value value : values)
        into.reals.push_back(static_cast<double>(value) * seconds / units_);
    } else {
      for (std::size_t i = 0; i < values.size(); ++i)
        into.texts.push_back(is_null[i] != 0 ? ""
                                             : text_of(arrow::Decimal256(std::int64_t{values[i]})));
    }
  }

  template <class Value>
  void append_bytes(std::span<const Value> values, std::span<const std::uint8_t> is_null,
                    ColumnValues& into) const {
    const bool is_text = logical_.is_string() || logical_.is_enum() || logical_.is_JSON();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string_view bytes = is_null[i] != 0 ? "" : bytes_of(values[i]);
      if (type_ == ValueType::kFloat) {
        into.reals.push_back(
            bytes.empty() ? 0 : arrow::util::Float16::FromLittleEndian(values[i].ptr).ToDouble());
      } else if (is_text || bytes.empty()) {
        into.texts.push_back(bytes);
      } else {
        into.texts.push_back(text_of(bytes));
      }
    }
  }

  static std::string_view bytes_of(const parquet::ByteArray& value) {
    return {reinterpret_cast<const char*>(value.ptr), value.len};
  }
  std::string_view bytes_of(const parquet::FixedLenByteArray& value) const {
    return {reinterpret_cast<const char*>(value.ptr),
            static_cast<std::size_t>(column_.type_length())};
  }

  std::string text_of(const arrow::Decimal256& value) const {
    // Arrow's own text would have an exponent for small values, and for zero.
    std::string text = arrow::Decimal256(arrow::Decimal256::Abs(value)).ToIntegerString();
    if (const auto scale = static_cast<std::size_t>(column_.type_scale()); scale != 0) {
      text.insert(0, scale + 1 - std::min(text.size(), scale + 1), '0');
      text.insert(text.size() - scale, 1, '.');
    }
    return value.IsNegative() ? "-" + text : text;
  }

  // Older writers do not mark their strings as such. Other bytes are given in hexadecimal.
  std::string text_of(std::string_view bytes) const {
    const auto* const data = reinterpret_cast<const std::uint8_t*>(bytes.data());
    if (logical_.is_decimal()) {
      return text_of(value_of(
          arrow::Decimal256::FromBigEndian(data, static_cast<std::int32_t>(bytes.size()))));
    }
    const auto is_control = [](unsigned char c) { return c < ' '; };
    if (!logical_.is_UUID() && std::ranges::none_of(bytes, is_control) && is_utf8(bytes))
      return std::string(bytes);
    std::string digits = fmt::format("{:02x}", fmt::join(data, data + bytes.size(), ""));
    if (!logical_.is_UUID()) return digits;
    for (const std::size_t at : {20, 16, 12, 8}) digits.insert(at, 1, '-');
    return digits;
  }

  const parquet::ColumnDescriptor& column_;
  const parquet::LogicalType& logical_;
  ValueType type_;
  double units_ = 1;
};

// Parquet stores two levels for each value. The definition level says whether the value or a list
// around it is null, and a repetition level of 0 starts a row.
template <class Physical>
class Decoder final : public ColumnReader {
 public:
  explicit Decoder(std::shared_ptr<parquet::ColumnReader> pages)
      : pages_(std::static_pointer_cast<parquet::TypedColumnReader<Physical>>(std::move(pages))),
        writer_(*pages_->descr()),
        has_indices_(pages_->GetExposedEncoding() == parquet::ExposedEncoding::DICTIONARY),
        is_list_(pages_->descr()->max_repetition_level() > 0),
        value_level_(pages_->descr()->max_definition_level()),
        item_level_(is_list_ ? value_level_ : std::int16_t{0}) {
    for (const auto* node = pages_->descr()->schema_node().get(); is_list_ && !node->is_repeated();
         node = node->parent()) {
      if (node->is_optional()) --item_level_;
    }
  }

  ColumnValues read(std::size_t rows) override {
    return with_parquet_errors([&] {
      ColumnValues values;
      values.reserve(has_indices_ ? ValueType::kInteger : value_type(*pages_->descr()), rows);
      const std::size_t found = is_list_ ? read_lists(rows, values) : read_singles(rows, values);
      require(found == rows, "the Parquet data is damaged: a column has too few rows");
      values.dictionary = dictionary_;
      return values;
    });
  }

 private:
  using Value = typename Physical::c_type;

  // Text stays in Arrow's page, and so must be copied before this is called again.
  bool refill(std::size_t most) {
    const auto wanted = static_cast<std::int64_t>(std::min(most, kLevelsAtOnce));
    std::int64_t values = 0;
    const Value* entries = nullptr;
    std::int32_t entry_count = 0;
    level_count_ = static_cast<std::size_t>(
        has_indices_
            ? pages_->ReadBatchWithDictionary(wanted, definitions_.data(), repetitions_.data(),
                                              indices_.data(), &values, &entries, &entry_count)
            : pages_->ReadBatch(wanted, definitions_.data(), repetitions_.data(), stored_.data(),
                                &values));
    if (has_indices_ && dictionary_ == nullptr)
      keep_dictionary({entries, static_cast<std::size_t>(entry_count)});
    value_count_ = static_cast<std::size_t>(values);
    next_level_ = next_value_ = 0;
    if (has_indices_) check_indices();
    return level_count_ != 0;
  }

  void check_indices() const {
    std::uint32_t largest = 0;
    for (const std::int32_t index : std::span(indices_).first(value_count_))
      largest = std::max(largest, static_cast<std::uint32_t>(index));
    require(value_count_ == 0 || largest < dictionary_->texts.size() - 1,
            "the Parquet data is damaged: a value is not in its dictionary");
  }

  void keep_dictionary(std::span<const Value> entries) {
    ColumnValues values;
    writer_.append(entries, std::vector<std::uint8_t>(entries.size()), values);
    values.texts.push_back("");
    dictionary_ = std::make_shared<Dictionary>();
    dictionary_->texts = std::move(values.texts);
  }

  // Returns the items of the next levels, up to `end`, with `null` for each that has no value.
  template <class T>
  std::span<const T> items_up_to(std::size_t end, const Levels<T>& stored, T null,
                                 Levels<T>& spaced) {
    if (!is_list_ && value_count_ == level_count_) {
      std::fill_n(is_null_.begin(), end, 0);
      return std::span(stored).first(end);
    }
    // Nulls come at random, so this loop has no branch on them.
    std::size_t count = 0;
    std::size_t value = next_value_;
    for (std::size_t level = next_level_; level < end; ++level) {
      const auto has_value = static_cast<std::size_t>(definitions_[level] == value_level_);
      spaced[count] = std::array{null, stored[value]}[has_value];
      is_null_[count] = static_cast<std::uint8_t>(1 - has_value);
      value += has_value;
      count += static_cast<std::size_t>(definitions_[level] >= item_level_);
    }
    next_level_ = end;
    next_value_ = value;
    return std::span(spaced).first(count);
  }

  void take_levels(std::size_t end, ColumnValues& into) {
    std::size_t count = 0;
    if (has_indices_) {
      const auto null = static_cast<std::int32_t>(dictionary_->texts.size() - 1);
      const auto items = items_up_to(end, indices_, null, spaced_indices_);
      into.integers.insert(into.integers.end(), items.begin(), items.end());
      count = items.size();
    } else {
      const auto items = items_up_to(end, stored_, Value{}, spaced_);
      writer_.append(items, is_null_, into);
      count = items.size();
    }
    into.is_null.insert(into.is_null.end(), is_null_.begin(), is_null_.begin() + count);
  }

  std::size_t read_singles(std::size_t rows, ColumnValues& into) {
    while (into.is_null.size() < rows && refill(rows - into.is_null.size()))
      take_levels(level_count_, into);
    return into.is_null.size();
  }

  // A row is known to have ended only when the next one starts, which is left for the next call.
  std::size_t read_lists(std::size_t rows, ColumnValues& into) {
    into.offsets.clear();
    std::size_t items = 0;
    while (next_level_ < level_count_ || refill(kLevelsAtOnce)) {
      std::size_t end = next_level_;
      for (; end < level_count_; ++end) {
        if (repetitions_[end] == 0 && into.offsets.size() == rows) break;
        if (repetitions_[end] == 0) into.offsets.push_back(items);
        items += definitions_[end] >= item_level_ ? 1 : 0;
      }
      take_levels(end, into);
      if (end < level_count_) break;
    }
    into.offsets.push_back(items);
    return into.offsets.size() - 1;
  }

  std::shared_ptr<parquet::TypedColumnReader<Physical>> pages_;
  ValueWriter writer_;
  // Whether the pages give positions in a dictionary, in place of values.
  bool has_indices_;
  std::shared_ptr<Dictionary> dictionary_;
  bool is_list_;
  // At this definition level there is a value, and from the second on there is at least a null.
  std::int16_t value_level_;
  std::int16_t item_level_;

  // These hold what the last refill read. The values and indices are without the nulls.
  Levels<std::int16_t> definitions_{}, repetitions_{};
  Levels<Value> stored_{};
  Levels<std::int32_t> indices_{};
  std::size_t level_count_ = 0, value_count_ = 0, next_level_ = 0, next_value_ = 0;

  // These hold the items that were last taken, with the nulls.
  Levels<Value> spaced_{};
  Levels<std::int32_t> spaced_indices_{};
  Levels<std::uint8_t> is_null_{};
};

}  // namespace

ValueType value_type(const parquet::ColumnDescriptor& column) {
  const parquet::LogicalType& logical = *column.logical_type();
  if (logical.is_decimal())
    return column.type_scale() == 0 ? ValueType::kWholeDecimal : ValueType::kDecimal;
  if (logical.is_date()) return ValueType::kDate;
  if (logical.is_timestamp()) return ValueType::kTimestamp;
  if (logical.is_time()) return ValueType::kDouble;
  if (logical.is_float16()) return ValueType::kFloat;
  if (logical.is_int() && !static_cast<const parquet::IntLogicalType&>(logical).is_signed())
    return ValueType::kUnsigned;
  switch (column.physical_type()) {
    case parquet::Type::BOOLEAN:
      return ValueType::kBoolean;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      return ValueType::kInteger;
    case parquet::Type::INT96:
      return ValueType::kTimestamp;
    case parquet::Type::FLOAT:
      return ValueType::kFloat;
    case parquet::Type::DOUBLE:
      return ValueType::kDouble;
    default:
      return ValueType::kText;
  }
}

std::unique_ptr<ColumnReader> decode_column(std::shared_ptr<parquet::ColumnReader> pages) {
  const auto as = [&]<class Physical>(Physical) -> std::unique_ptr<ColumnReader> {
    return std::make_unique<Decoder<Physical>>(std::move(pages));
  };
  switch (pages->type()) {
    case parquet::Type::BOOLEAN:
      return as(parquet::BooleanType{});
    case parquet::Type::INT32:
      return as(parquet::Int32Type{});
    case parquet::Type::INT64:
      return as(parquet::Int64Type{});
    case parquet::Type::INT96:
      return as(parquet::Int96Type{});
    case parquet::Type::FLOAT:
      return as(parquet::FloatType{});
    case parquet::Type::DOUBLE:
      return as(parquet::DoubleType{});
    case parquet::Type::BYTE_ARRAY:
      return as(parquet::ByteArrayType{});
    default:
      return as(parquet::FLBAType{});
  }
}

}  // namespace hotrow::data
