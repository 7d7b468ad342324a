#pragma once

#include <protozero/pbf_writer.hpp>

#include <string>
#include <vector>

#include "hotrow/array.h"
#include "hotrow/types.h"

namespace hotrow::test {

// Builds a protobuf message.
struct Proto {
  Proto& number(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Proto& numbers(std::uint32_t field, const std::vector<std::int64_t>& values) {
    protozero::pbf_writer(bytes).add_packed_int64(field, values.begin(), values.end());
    return *this;
  }
  Proto& text(std::uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes).add_string(field, value);
    return *this;
  }
  Proto& message(std::uint32_t field, const Proto& value) { return text(field, value.bytes); }

  std::string bytes;
};

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline Proto tensor_proto(int dtype, const Shape& shape, const std::string& content) {
  Proto dims;
  for (const std::int64_t size : shape) dims.message(2, Proto().number(1, size));
  return Proto().number(1, dtype).message(2, dims).text(4, content);
}

inline Proto table_info(const std::string& name) {
  return Proto().text(1, name).number(2, 2).text(3, "uniform");
}

inline std::string final_layout(int version, const std::vector<Key>& ids,
                                const std::vector<float>& rows, const std::string& dense) {
  const Proto slices =
      Proto().message(1, tensor_proto(1, {std::ssize(ids), 2}, raw(rows))).numbers(2, ids);
  return Proto()
      .number(1, version)
      .message(2, table_info("items").number(4, 1))
      .message(2, table_info("unused"))
      .message(3,
               Proto().text(1, dense).message(2, tensor_proto(2, {2, 1}, raw<double>({0.5, -2}))))
      .message(4, Proto().text(1, "items").message(2, slices))
      .message(
          4, Proto().text(1, "unused").message(2, Proto().message(1, tensor_proto(1, {0, 2}, ""))))
      .bytes;
}

}  // namespace hotrow::test
