// A .npy file holds a magic string, a version, the length of a header, the header as a Python
// dictionary, and the array.
#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/exchange/foreign_tensor.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::string_view kNpySpace = " \t\r\n\f";

// Reads Python's literals from the front of a header. White space may come before each.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  // Skips the token and returns true, if it comes next.
  bool take(std::string_view token) {
    rest_ = rest();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view text() {
    const char quote = take("\"") || take("u\"") ? '"' : '\'';
    expect(quote == '"' || take("'") || take("u'"));
    const std::size_t end = rest_.find(quote);
    expect(end != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool boolean() {
    if (take("True")) return true;
    expect(take("False"));
    return false;
  }

  std::int64_t size() {
    rest_ = rest();
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    const std::optional<std::int64_t> number = parse_number<std::int64_t>(digits);
    expect(number.has_value());
    rest_.remove_prefix(digits.size());
    take("L");  // Python 2 wrote its long integers so.
    return number.value_or(0);
  }

  // Calls read_item for each item between the brackets. A comma may follow the last.
  template <class ReadItem>
  void items(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(take(open));
    while (!take(close)) {
      read_item();
      expect(take(",") || rest().starts_with(close));
    }
  }

  void expect(bool holds) const {
    require(holds, "its header is malformed at \"{}\"", printable(rest().substr(0, 16)));
  }

 private:
  std::string_view rest() const {
    return rest_.substr(std::min(rest_.find_first_not_of(kNpySpace), rest_.size()));
  }

  std::string_view rest_;
};

// A descr is a kind and a size in bytes, which may follow a sign for the byte order.
ElementType parse_descr(std::string_view descr) {
  using enum ElementType;
  static const std::map<std::string_view, ElementType> types = {
      {"b1", kBool}, {"u1", kU8},  {"i1", kI8},  {"u2", kU16}, {"i2", kI16}, {"f2", kF16},
      {"u4", kU32},  {"i4", kI32}, {"f4", kF32}, {"u8", kU64}, {"i8", kI64}, {"f8", kF64}};
  const auto found = types.find(descr.substr(descr.find_first_of("<>=|") == 0 ? 1 : 0));
  require(found != types.end() && (!descr.starts_with('>') || size_of(found->second) == 1),
          "its dtype is '{}', and only little-endian numbers can be imported",
          printable(descr.substr(0, 16)));
  return found->second;
}

// Returns the tensor that a header describes, without its bytes.
ForeignTensor parse_dictionary(std::string_view header) {
  LiteralReader reader(header);
  ForeignTensor tensor;
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  reader.items("{", "}", [&] {
    const std::string_view key = reader.text();
    require(missing.erase(key) == 1, "its header has an unexpected key, '{}'",
            printable(key.substr(0, 16)));
    reader.expect(reader.take(":"));
    if (key == "descr") {
      require(!reader.take("["), "its dtype has fields, and only plain numbers can be imported");
      tensor.type = parse_descr(reader.text());
    } else if (key == "shape") {
      reader.items("(", ")", [&] { tensor.shape.push_back(reader.size()); });
    } else {
      tensor.is_column_major = reader.boolean();
    }
  });
  require(missing.empty(), "its header has no {}", missing.empty() ? "" : *missing.begin());
  return tensor;
}

ForeignTensor parse_npy(const Buffer& bytes) {
  const std::string_view text(bytes.as<char>(), bytes.size());
  constexpr std::size_t kLengthStart = kNpyMagic.size() + 2;
  require(text.starts_with(kNpyMagic) && text.size() >= kLengthStart + 4, "it is not a .npy file");
  const std::size_t length_bytes = text[kNpyMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &text[kLengthStart], length_bytes);
  ForeignTensor tensor = parse_dictionary(text.substr(kLengthStart + length_bytes, length));
  const TensorInfo info{"", tensor.type, tensor.shape, kLengthStart + length_bytes + length};
  require(info.offset + info.bytes() == text.size(), "it has {} bytes, but its header describes {}",
          text.size(), info.offset + info.bytes());
  tensor.bytes = bytes.slice(info.offset, info.bytes());
  return tensor;
}

}  // namespace

ForeignTensor read_npy(const File& file) {
  try {
    ForeignTensor tensor = parse_npy(file.map());
    tensor.title = file.path();
    return tensor;
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(file.path().string() + ": " + error.what());
  }
}

}  // namespace hotrow::checkpoint
