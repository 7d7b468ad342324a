// The codec writes a value as its fields in order, little-endian and unpadded. Strings, vectors and
// maps start with a 32-bit length, optionals with a bool, and variants with the 8-bit index of
// their alternative. A struct lists its fields once, for both directions, in a `fields` overload
// that returns std::tie of them.

#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "hotrow/error.h"

namespace hotrow::protocol {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// Matches T and const T, so that one overload of `fields` serves writing and reading.
template <class Given, class T>
concept Is = std::is_same_v<std::remove_const_t<Given>, T>;

// Brings this namespace into the lookup of `fields`, whichever namespace the struct is from.
struct Wire {};

class Writer {
 public:
  std::string take() { return std::move(bytes_); }

  template <Scalar T>
  void operator()(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void operator()(const std::string& text) {
    (*this)(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  template <class T>
  void operator()(const std::vector<T>& items) {
    (*this)(static_cast<std::uint32_t>(items.size()));
    for (const T& item : items) (*this)(item);
  }
  template <class Name, class T>
  void operator()(const std::map<Name, T>& items) {
    (*this)(static_cast<std::uint32_t>(items.size()));
    for (const auto& [name, item] : items) {
      (*this)(name);
      (*this)(item);
    }
  }
  template <class T>
  void operator()(const std::optional<T>& item) {
    (*this)(item.has_value());
    if (item) (*this)(*item);
  }
  template <class... T>
  void operator()(const std::variant<T...>& choice) {
    (*this)(static_cast<std::uint8_t>(choice.index()));
    std::visit(*this, choice);
  }
  template <class T>
  void operator()(const T& value) {
    std::apply([&](const auto&... field) { ((*this)(field), ...); }, fields(Wire{}, value));
  }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  void expect_end() const { require(rest_.empty(), "it has bytes left over"); }

  template <Scalar T>
  void operator()(T& value) {
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  }
  void operator()(bool& value) { value = read<std::uint8_t>() != 0; }
  void operator()(std::string& text) { text = take(read<std::uint32_t>()); }
  // Grows as items arrive, so that a false length cannot make it allocate.
  template <class T>
  void operator()(std::vector<T>& items) {
    for (auto left = read<std::uint32_t>(); left != 0; --left) (*this)(items.emplace_back());
  }
  template <class Name, class T>
  void operator()(std::map<Name, T>& items) {
    for (auto left = read<std::uint32_t>(); left != 0; --left) (*this)(items[read<Name>()]);
  }
  template <class T>
  void operator()(std::optional<T>& item) {
    if (read<bool>()) (*this)(item.emplace());
  }
  template <class... T>
  void operator()(std::variant<T...>& choice) {
    const auto wanted = read<std::uint8_t>();
    require(wanted < sizeof...(T), "its kind is unknown");
    std::uint8_t index = 0;
    ((index++ == wanted ? (*this)(choice.template emplace<T>()) : void()), ...);
  }
  template <class T>
  void operator()(T& value) {
    std::apply([&](auto&... field) { ((*this)(field), ...); }, fields(Wire{}, value));
  }

 private:
  static void require(bool holds, const char* problem) {
    if (!holds) throw InvalidArgument(std::string("a message is malformed: ") + problem);
  }

  template <class T>
  T read() {
    T value{};
    (*this)(value);
    return value;
  }

  std::string_view take(std::size_t size) {
    require(size <= rest_.size(), "it ends early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  Writer writer;
  writer(value);
  return writer.take();
}

// Throws InvalidArgument unless `bytes` are exactly one T.
template <class T>
T decode(std::string_view bytes) {
  T value{};
  Reader reader(bytes);
  reader(value);
  reader.expect_end();
  return value;
}

}  // namespace hotrow::protocol
