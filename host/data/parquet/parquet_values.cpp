#include "host/data/parquet/parquet_values.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <ctime>

#include "host/data/columns/column_guess.h"

namespace hotrow::data {
namespace {

bool is_integer(ValueType type) { return type <= ValueType::kUnsigned; }
bool is_real(ValueType type) { return type >= ValueType::kFloat && type <= ValueType::kTimestamp; }
bool is_text(ValueType type) { return type >= ValueType::kWholeDecimal; }

std::string text_of_time(double seconds, bool is_date) {
  const auto whole = static_cast<std::time_t>(std::floor(seconds));
  std::tm time{};
  std::array<char, 40> text{};
  if (gmtime_r(&whole, &time) == nullptr) return fmt::to_string(seconds);
  const std::string start(text.data(),
                          std::strftime(text.data(), text.size(), is_date ? "%F" : "%F %T", &time));
  const auto micros = std::lround((seconds - static_cast<double>(whole)) * 1e6);
  return micros == 0 ? start : fmt::format("{}.{:06}", start, micros);
}

// Criteo's ids are hexadecimal, so there a number's decimal digits are read as hexadecimal ones.
constexpr std::uint64_t kLeastWithSeventeenDigits = 10'000'000'000'000'000;
constexpr auto kFourDigitsAsHex = [] {
  std::array<std::uint16_t, 10'000> table{};
  for (unsigned n = 0; n < table.size(); ++n)
    table[n] =
        static_cast<std::uint16_t>(n / 1000 << 12 | n / 100 % 10 << 8 | n / 10 % 10 << 4 | n % 10);
  return table;
}();

Key digits_as_hex(std::uint64_t number) {
  const auto eight = [](std::uint32_t part) {
    return std::uint64_t{kFourDigitsAsHex[part / 10'000]} << 16 | kFourDigitsAsHex[part % 10'000];
  };
  if (number < 100'000'000) return static_cast<Key>(eight(static_cast<std::uint32_t>(number)));
  return static_cast<Key>(eight(static_cast<std::uint32_t>(number / 100'000'000)) << 32 |
                          eight(static_cast<std::uint32_t>(number % 100'000'000)));
}

}  // namespace

std::string text_of(ValueType type, const ColumnValues& values, std::size_t index) {
  if (values.is_null[index] != 0) return "";
  if (is_text(type)) return std::string(trimmed(values.text(index)));
  if (type == ValueType::kBoolean) return values.integers[index] != 0 ? "true" : "false";
  if (type == ValueType::kInteger) return fmt::to_string(values.integers[index]);
  if (type == ValueType::kUnsigned)
    return fmt::to_string(static_cast<std::uint64_t>(values.integers[index]));
  const double real = values.reals[index];
  if (std::isnan(real)) return "";
  if (type == ValueType::kFloat) return fmt::to_string(static_cast<float>(real));
  return type == ValueType::kDouble ? fmt::to_string(real)
                                    : text_of_time(real, type == ValueType::kDate);
}

// Reads one column. The common cases come first in each function, and the rest go by their text.
class ColumnFiller::Reader {
 public:
  Reader(ColumnFiller& filler, const UsedColumn& use, const ParquetColumn& stored,
         const ColumnValues& values)
      : filler_(filler),
        samples_(filler.samples_),
        use_(use),
        role_(use.column.role),
        type_(stored.type),
        is_list_(stored.is_list),
        mark_(stored.type == ValueType::kText ? filler.dataset_.decimal() : Decimal::kUnstated),
        values_(values) {}

  void run() {
    if (use_.column.is_target()) {
      each_row([&, targets = samples_.targets(), each = samples_.shape().targets](std::size_t row) {
        targets[row * each + use_.place] = target_at(row);
      });
    } else if (role_ == Role::kVector) {
      each_row([&](std::size_t row) { read_vector(row); });
    } else if (use_.column.is_number()) {
      read_numbers();
    } else if (use_.column.is_bag()) {
      read_bags();
    } else {
      read_ids();
    }
    check_role();
  }

 private:
  template <class Read>
  void each_row(const Read& read) {
    for (std::size_t row = 0, rows = samples_.size(); row < rows; ++row) {
      try {
        read(row);
      } catch (const BadLine& fault) {
        filler_.faults_.emplace(row, use_.title + " " + fault.what());
      }
    }
  }

  void read_numbers() {
    float* const first = &samples_.numeric()[use_.place];
    const std::size_t stride = samples_.shape().numbers;
    const auto copy = [&, least = number_for(role_, -INFINITY)](const auto& from) {
      bool are_finite = true;
      for (std::size_t row = 0; row < from.size(); ++row) {
        const auto number = static_cast<float>(from[row]);
        are_finite &= std::isfinite(number);
        first[row * stride] = std::max(least, number);
      }
      return are_finite;
    };
    if (type_ == ValueType::kInteger ? copy(values_.integers)
                                     : is_real(type_) && copy(values_.reals))
      return;
    for (std::size_t row = 0; row < samples_.size(); ++row) first[row * stride] = 0;
    each_row([&](std::size_t row) { first[row * stride] = number_at(row); });
  }

  // Returns the key of each text in the dictionary, or null if the rows must be read one by one.
  const Key* dictionary_keys() const {
    if (values_.dictionary == nullptr) return nullptr;
    Dictionary& dictionary = *values_.dictionary;
    std::call_once(dictionary.has_been_read, [&] {
      if (casts_doubt(use_.column, dictionary.texts)) return;
      try {
        for (std::size_t entry = 0; entry < dictionary.texts.size(); ++entry) {
          const std::string_view text = trimmed(dictionary.texts[entry]);
          dictionary.keys.push_back(role_ == Role::kHexId ? hex_key_of(text)
                                                          : parse_id(text, use_.column));
        }
      } catch (const BadLine&) {
        dictionary.keys.clear();
      }
    });
    return dictionary.keys.empty() ? nullptr : dictionary.keys.data();
  }

  void read_ids() {
    const std::span<Key> keys = samples_.ids(use_.place);
    const bool is_hex = role_ == Role::kHexId;
    if (const Key* const known = dictionary_keys()) {
      for (std::size_t row = 0; row < keys.size(); ++row) keys[row] = known[values_.integers[row]];
      has_been_checked_ = true;
      return;
    }
    if (is_integer(type_)) {
      const std::int64_t* const numbers = values_.integers.data();
      const std::uint8_t* const is_null = values_.is_null.data();
      const Key missing = is_hex ? kMissingHexKey : kMissingKey;
      for (std::size_t row = 0; row < keys.size(); ++row) {
        const auto number = static_cast<std::uint64_t>(numbers[row]);
        Key key = numbers[row];
        if (is_hex) key = number < kLeastWithSeventeenDigits ? digits_as_hex(number) : key_at(row);
        keys[row] = is_null[row] != 0 ? missing : key;
      }
      return;
    }
    std::ranges::fill(keys, kMissingKey);
    if (is_text(type_) && is_hex) {
      each_row([&](std::size_t row) { keys[row] = hex_key_of(trimmed(values_.text(row))); });
    } else {
      each_row([&](std::size_t row) { keys[row] = key_at(row); });
    }
  }

  void read_bags() {
    BagColumn& bags = samples_.bags(use_.place);
    bags.keys.reserve(values_.is_null.size());
    bags.weights.reserve(values_.is_null.size());
    bags.offsets.clear();
    const Key* const known = is_list_ && role_ == Role::kIds ? dictionary_keys() : nullptr;
    each_row([&](std::size_t row) {
      bags.offsets.push_back(bags.keys.size());
      read_bag(row, known, bags);
    });
    bags.end_row();
  }

  // The result is valid until the next call.
  std::string_view text_at(std::size_t index) {
    if (is_text(type_)) return trimmed(values_.text(index));
    return text_ = text_of(type_, values_, index);
  }

  float target_at(std::size_t row) {
    const Dataset& dataset = filler_.dataset_;
    const auto parse = [&] {
      if (role_ == Role::kWeight) return parse_weight(text_at(row), dataset.labels, mark_);
      return parse_label(dataset.schema.labels[use_.place], text_at(row), dataset.labels, mark_);
    };
    if (is_text(type_) || values_.is_null[row] != 0) return parse();
    if (type_ == ValueType::kBoolean &&
        (role_ == Role::kWeight || dataset.schema.labels[use_.place].amount))
      return static_cast<float>(values_.integers[row]);
    const double number =
        is_real(type_) ? values_.reals[row] : static_cast<double>(values_.integers[row]);
    if (number != 0 && number != 1) return parse();
    float& known = zero_and_one_[static_cast<std::size_t>(number)];
    if (std::isnan(known)) known = parse();
    return known;
  }

  float number_at(std::size_t index) {
    if (type_ == ValueType::kInteger || type_ == ValueType::kBoolean)
      return number_for(role_, static_cast<float>(values_.integers[index]));
    if (is_real(type_)) {
      const auto number = static_cast<float>(values_.reals[index]);
      if (std::isfinite(number)) return number_for(role_, number);
    }
    return parse_cell_number(text_at(index), role_, mark_);
  }

  Key key_at(std::size_t index) {
    const bool is_hex = role_ == Role::kHexId;
    if (is_integer(type_) && !is_hex) return values_.integers[index];
    if (type_ == ValueType::kFloat || type_ == ValueType::kDouble) {
      const double real = values_.reals[index];
      const bool is_exact = std::abs(real) <= (type_ == ValueType::kFloat ? 0x1p24 : 0x1p53);
      if (!is_hex && is_exact && real == std::trunc(real) && values_.is_null[index] == 0)
        return static_cast<Key>(real);
      if (!is_exact && !std::isnan(real)) {
        throw BadLine(fmt::format(
            "has {}, an id that has lost its last digits: store the column as integers or text, or "
            "--ignore it",
            real));
      }
      has_fractions_ |= real != std::trunc(real) && !std::isnan(real);
    }
    return is_hex ? hex_key_of(text_at(index)) : parse_id(text_at(index), use_.column);
  }

  void read_vector(std::size_t row) {
    const std::span<float> numbers =
        samples_.numeric().subspan(row * samples_.shape().numbers + use_.place, use_.column.width);
    std::ranges::fill(numbers, 0.F);
    if (!is_list_) return parse_vector(text_at(row), use_.column.list, mark_, numbers);
    const std::size_t first = values_.offsets[row];
    const std::size_t count = values_.offsets[row + 1] - first;
    if (count > numbers.size()) throw_longer_than_vector(numbers.size());
    for (std::size_t item = 0; item < count; ++item) numbers[item] = number_at(first + item);
  }

  void read_bag(std::size_t row, const Key* known, BagColumn& bags) {
    if (!is_list_)
      return parse_bag(text_at(row), use_.column, std::bind_front(&BagColumn::add, &bags));
    for (std::size_t item = values_.offsets[row]; item < values_.offsets[row + 1]; ++item) {
      if (values_.is_null[item] != 0 || (!is_integer(type_) && text_at(item).empty())) continue;
      const auto [key, weight] =
          role_ == Role::kWeightedIds && is_text(type_)
              ? parse_weighted_id(text_at(item))
              : WeightedId{known == nullptr ? key_at(item) : known[values_.integers[item]]};
      bags.add(key, weight);
    }
  }

  void check_role() {
    const std::string& watched = use_.column.watched;
    const bool watches_digits = watched.find('1') != std::string::npos;
    if (is_list_ || watched.empty() || has_been_checked_) return;
    if (!is_text(type_) && !watches_digits && !has_fractions_) return;
    TextColumn cells;
    for (std::size_t row = 0; row < samples_.size(); ++row) cells.push_back(text_at(row));
    check_guess(use_.column, cells, mark_,
                [&](std::size_t row) { return filler_.place_of_(row) + ": " + use_.title; });
  }

  ColumnFiller& filler_;
  Samples& samples_;
  const UsedColumn& use_;
  Role role_;
  ValueType type_;
  bool is_list_;
  Decimal mark_;
  const ColumnValues& values_;

  std::string text_;
  // The labels for the values 0 and 1, once they have been worked out.
  std::array<float, 2> zero_and_one_{NAN, NAN};
  bool has_fractions_ = false;
  bool has_been_checked_ = false;
};

ColumnFiller::ColumnFiller(const Dataset& dataset, std::size_t rows,
                           std::function<std::string(std::size_t)> place_of)
    : dataset_(dataset), place_of_(std::move(place_of)), samples_(dataset.schema.shape(), rows) {
  samples_.resize(rows);
  std::ranges::fill(samples_.targets(), kNoLabel);
}

void ColumnFiller::fill(const UsedColumn& use, const ParquetColumn& stored,
                        const ColumnValues& values) {
  Reader(*this, use, stored, values).run();
}

}  // namespace hotrow::data
