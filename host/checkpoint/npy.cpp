// NumPy's format: a magic string, a version, the length of a header, the header as a Python
// dictionary, and the array.
#include <algorithm>
#include <cstring>

#include "host/checkpoint/foreign_tensor.h"
#include "host/core/parse.h"
#include "host/core/require.h"

namespace hotrow::checkpoint {
namespace {

// What follows a key of the dictionary.
std::string_view after_key(std::string_view header, const char* key) {
  const std::string quoted = fmt::format("'{}':", key);
  const std::size_t at = header.find(quoted);
  require(at != std::string_view::npos, "its header has no {}", key);
  header.remove_prefix(at + quoted.size());
  return header.substr(std::min(header.find_first_not_of(' '), header.size()));
}

ElementType parse_descr(std::string_view text) {
  using enum ElementType;
  static const std::map<std::string_view, ElementType> types = {
      {"'|b1'", kBool}, {"'|u1'", kU8},  {"'|i1'", kI8},  {"'<u2'", kU16},
      {"'<i2'", kI16},  {"'<f2'", kF16}, {"'<u4'", kU32}, {"'<i4'", kI32},
      {"'<f4'", kF32},  {"'<u8'", kU64}, {"'<i8'", kI64}, {"'<f8'", kF64}};
  const std::string_view descr = text.substr(0, text.find(','));
  const auto found = types.find(descr);
  require(found != types.end(), "its dtype is {}, and only little-endian numbers can be imported",
          descr.substr(0, 16));
  return found->second;
}

Shape parse_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  require(text.starts_with('(') && end != std::string_view::npos, "its shape is malformed");
  Shape shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", ", at)) < end;) {
    const std::size_t stop = text.find_first_of(", )", at);
    shape.push_back(parse_number<std::int64_t>(text.substr(at, stop - at)).value_or(-1));
    at = stop;
  }
  return shape;
}

ForeignTensor parse_npy(const Buffer& bytes) {
  const std::string_view text(bytes.as<char>(), bytes.size());
  constexpr std::size_t kLengthStart = kNpyMagic.size() + 2;
  require(text.starts_with(kNpyMagic) && text.size() >= kLengthStart + 4, "it is not a .npy file");
  const std::size_t length_bytes = text[kNpyMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &text[kLengthStart], length_bytes);
  const std::string_view header = text.substr(kLengthStart + length_bytes, length);
  const TensorInfo info{"", parse_descr(after_key(header, "descr")),
                        parse_shape(after_key(header, "shape")),
                        kLengthStart + length_bytes + length};
  require(info.offset + info.bytes() == text.size(), "it has {} bytes, but its header describes {}",
          text.size(), info.offset + info.bytes());
  return {"", info.type, info.shape, bytes.slice(info.offset, info.bytes()),
          after_key(header, "fortran_order").starts_with("True")};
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
