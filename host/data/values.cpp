#include "host/data/values.h"

#include <fmt/format.h>
#include <utf8proc.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <memory>

#include "host/base/text.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kMaxShownBytes = 60;
constexpr std::string_view kDigits = "0123456789";
// From here on, spreadsheets save a number in exponent form, with its last digits lost.
constexpr double kLeastRoundedId = 1e11;

constexpr std::uint8_t kNotHex = 16;
constexpr auto kHexValues = [] {
  std::array<std::uint8_t, 256> values{};
  values.fill(kNotHex);
  for (std::uint8_t value = 0; value < 16; ++value) {
    values[static_cast<unsigned char>("0123456789abcdef"[value])] = value;
    values[static_cast<unsigned char>("0123456789ABCDEF"[value])] = value;
  }
  return values;
}();

bool is_plain_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

// Returns `text` trimmed and in Unicode's composed form, with no-break spaces made plain.
std::string normalized(std::string_view text, int options) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n'; };
  if (std::ranges::any_of(text, is_control))
    throw BadLine("has a control character: " + shown(text));
  const auto plain_space = [](utf8proc_int32_t point, void*) {
    return point == 0xa0 ? ' ' : point;
  };
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map_custom(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options), plain_space,
      nullptr);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  if (size < 0) {
    throw BadLine(fmt::format("is not UTF-8: {}; name the file's --encoding, such as windows-1252",
                              shown(text)));
  }
  return std::string(
      trimmed({reinterpret_cast<const char*>(result), static_cast<std::size_t>(size)}));
}

std::optional<Key> whole_number_in(std::string_view text) {
  if (std::ranges::any_of(text, [](char c) { return c == 'e' || c == 'E'; })) {
    // With no point or plus sign, the text may well be hexadecimal.
    if (text.find_first_of(".+") == std::string_view::npos) return std::nullopt;
    const std::optional<double> value = decimal_in(text);
    if (!value || *value != std::trunc(*value)) return std::nullopt;
    if (std::abs(*value) < kLeastRoundedId) return static_cast<Key>(*value);
    throw BadLine(fmt::format(
        "has {}, an id that has lost its last digits: save the column as text, or --ignore it",
        shown(text)));
  }
  text = without_zero_fraction(text);
  if (text.size() > 1 && text.front() == '0') return std::nullopt;  // "007" is not 7.
  if (text.starts_with('-')) return parse_number<Key>(text);
  const auto value = parse_number<std::uint64_t>(text);
  return value ? std::optional(static_cast<Key>(*value)) : std::nullopt;
}

Key hash_of(std::string_view text) {
  return static_cast<Key>(XXH3_64bits(text.data(), text.size()));
}

// Returns `text` with a decimal point and no thousands separators, or "" if one is out of place.
std::string plain_number(std::string_view text, Decimal mark) {
  const char point = mark == Decimal::kComma ? ',' : '.';
  const std::array<std::string_view, 5> groupers{mark == Decimal::kComma ? "." : ",", " ", "'",
                                                 "\u00a0", "\u202f"};
  std::string plain;
  while (!text.empty()) {
    const auto* const grouper =
        std::ranges::find_if(groupers, [&](std::string_view g) { return text.starts_with(g); });
    if (grouper == groupers.end()) {
      plain += text.front() == point ? '.' : text.front();
      text.remove_prefix(1);
      continue;
    }
    text.remove_prefix(grouper->size());
    const bool follows_a_whole_part = plain.find_first_of("123456789") != std::string::npos &&
                                      plain.find('.') == std::string::npos;
    if (!follows_a_whole_part || std::min(text.size(), text.find_first_not_of(kDigits)) != 3)
      return "";
  }
  return plain;
}

}  // namespace

std::string shown(std::string_view text) {
  return fmt::format("'{}{}'", printable(text.substr(0, kMaxShownBytes)),
                     text.size() > kMaxShownBytes ? "..." : "");
}

bool means_missing(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "<NA>", "\\N"});
  return std::ranges::find(kWords, text) != kWords.end();
}

std::optional<double> decimal_in(std::string_view text, Decimal mark) {
  // Most numbers are whole, and those are read several times as fast.
  if (const auto whole = parse_number<std::int64_t>(text)) return static_cast<double>(*whole);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const std::optional<double> value = mark == Decimal::kUnstated
                                          ? parse_number<double>(text)
                                          : parse_number<double>(plain_number(text, mark));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t point = text.find_last_not_of('0');
  if (point == 0 || point >= text.size() - 1) return text;
  const bool is_point = text[point] == '.' || (text[point] == ',' && point + 4 != text.size());
  return is_point ? text.substr(0, point) : text;
}

std::optional<double> seconds_in(std::string_view text) {
  const std::string terminated(text);
  std::tm time{};
  const char* rest = text.size() < 10 ? nullptr : strptime(terminated.c_str(), "%Y-%m-%d", &time);
  if (rest != terminated.c_str() + std::min<std::size_t>(text.size(), 10)) return std::nullopt;
  if (*rest == ' ' || *rest == 'T') rest = strptime(rest + 1, "%H:%M:%S", &time);
  double fraction = 0;
  if (rest != nullptr && *rest == '.')
    rest = std::from_chars(rest, terminated.c_str() + terminated.size(), fraction).ptr;
  if (rest != nullptr && *rest != 0) rest = strptime(rest, "%z", &time);
  if (rest == nullptr || *rest != 0) return std::nullopt;
  const long zone = time.tm_gmtoff;  // This is cleared by timegm.
  return static_cast<double>(timegm(&time) - zone) + fraction;
}

std::string decimal_advice(std::string_view text) {
  std::string advice;
  for (const auto& [mark, name] :
       {std::pair(Decimal::kPoint, "point"), {Decimal::kComma, "comma"}}) {
    if (const std::optional<double> value = decimal_in(text, mark))
      advice += fmt::format("; --decimal {} reads it as {}", name, *value);
  }
  return advice;
}

Key key_of(std::string_view text) {
  if (text.empty()) return kMissingKey;
  if (is_plain_ascii(text)) {
    const bool may_be_number = text.front() <= '9';
    const std::optional<Key> whole = may_be_number ? whole_number_in(text) : std::nullopt;
    return whole ? *whole : hash_of(text);
  }
  const std::string composed = normalized(text, 0);
  return is_plain_ascii(composed) ? key_of(composed) : hash_of(composed);
}

Key any_hex_key_of(std::string_view text) {
  std::uint64_t value = 0;
  unsigned all = 0;
  for (const char digit : text) {
    const std::uint8_t part = kHexValues[static_cast<unsigned char>(digit)];
    all |= part;
    value = value << 4 | part;
  }
  if (all < kNotHex && !text.empty() && text.size() <= 16) return static_cast<Key>(value);
  if (means_missing(text)) return kMissingHexKey;
  const std::string_view whole = without_zero_fraction(text);
  return whole.size() < text.size() ? hex_key_of(whole) : key_of(text);
}

std::string_view spelled(bool value, Spelling spelling) {
  constexpr std::array kWords{"false", "true", "False", "True", "FALSE", "TRUE"};
  return kWords[2 * static_cast<std::size_t>(spelling) + (value ? 1 : 0)];
}

std::string canonical_name(std::string_view text) {
  std::string name = normalized(text, UTF8PROC_CASEFOLD | UTF8PROC_STRIPCC);
  std::ranges::replace_if(name, [](char c) { return c == ' ' || c == '-'; }, '_');
  // Criteo's I1 and C1 are known in capitals.
  if (name.size() > 1 && name.find_first_not_of(kDigits, 1) == std::string::npos) {
    if (name.front() == 'i') name.front() = 'I';
    if (name.front() == 'c') name.front() = 'C';
  }
  return name;
}

std::string_view untyped_name(std::string_view name) {
  for (const std::string_view type : {":token", ":token_seq", ":float", ":float_seq"}) {
    if (name.ends_with(type) && name != type) return name.substr(0, name.size() - type.size());
  }
  return name;
}

std::string canonical_label(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  const std::optional<double> number = decimal_in(without_zero_fraction(text));
  return number ? fmt::to_string(*number) : normalized(text, UTF8PROC_CASEFOLD);
}

}  // namespace hotrow::data
