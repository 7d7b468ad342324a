#include "host/inference/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "host/base/require.h"
#include "host/data/values.h"

namespace hotrow::inference {
namespace {

std::string_view take_bytes(std::string_view& bytes, std::size_t count) {
  require(count <= bytes.size(), "its binary data is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <class Stored>
Stored take(std::string_view& bytes) {
  Stored value{};
  std::ranges::copy(take_bytes(bytes, sizeof value), reinterpret_cast<char*>(&value));
  return value;
}

template <class Stored, class Value>
Element take_as(std::string_view& bytes) {
  return Value{take<Stored>(bytes)};  // NOLINT(*-signed-char-misuse): they are numbers
}

using TakeElement = Element (*)(std::string_view&);

TakeElement reader_for(const std::string& datatype) {
  static const std::map<std::string, TakeElement> readers = {
      {"BOOL", [](std::string_view& bytes) { return Element(take<std::uint8_t>(bytes) != 0); }},
      {"UINT8", take_as<std::uint8_t, std::int64_t>},
      {"UINT16", take_as<std::uint16_t, std::int64_t>},
      {"UINT32", take_as<std::uint32_t, std::int64_t>},
      {"UINT64", take_as<std::uint64_t, std::uint64_t>},
      {"INT8", take_as<std::int8_t, std::int64_t>},
      {"INT16", take_as<std::int16_t, std::int64_t>},
      {"INT32", take_as<std::int32_t, std::int64_t>},
      {"INT64", take_as<std::int64_t, std::int64_t>},
      {"FP32", [](std::string_view& bytes) { return Element(Real{take<float>(bytes), true}); }},
      {"FP64", take_as<double, Real>},
      {"BYTES", [](std::string_view& bytes) {
         return Element(take_bytes(bytes, take<std::uint32_t>(bytes)));
       }}};
  const auto found = readers.find(datatype);
  require(found != readers.end(),
          "its datatype is {}, but must be BYTES, FP32, FP64, BOOL, or an INT or UINT",
          data::shown(datatype));
  return found->second;
}

// The data may be flat, or nested as the shape is.
void add_elements(const nlohmann::json& data, bool is_single, std::vector<Element>& elements) {
  if (data.is_array()) {
    for (const nlohmann::json& each : data) add_elements(each, is_single, elements);
  } else if (data.is_string()) {
    elements.emplace_back(std::string_view(data.get_ref<const std::string&>()));
  } else if (data.is_number_unsigned()) {
    elements.emplace_back(data.get<std::uint64_t>());
  } else if (data.is_number_integer()) {
    elements.emplace_back(data.get<std::int64_t>());
  } else if (data.is_number_float()) {
    elements.emplace_back(Real{data.get<double>(), is_single});
  } else if (data.is_boolean()) {
    elements.emplace_back(data.get<bool>());
  } else {
    require(data.is_null(), "its data holds an object");
    elements.emplace_back();
  }
}

void read_contents(const nlohmann::json& input, std::string_view& binary, InputTensor& tensor) {
  const nlohmann::json& shape = input.at("shape");
  const auto is_size = [](const nlohmann::json& size) {
    return size.is_number_unsigned() && size.get<std::uint64_t>() <= UINT32_MAX;
  };
  require(shape.is_array() && !shape.empty() && shape.size() <= 2 && is_size(shape.front()) &&
              is_size(shape.back()),
          "its shape must be [rows] or [rows, columns]");
  tensor.rows = shape[0];
  if (shape.size() == 2) tensor.columns = shape[1];
  const TakeElement take_element = reader_for(input.at("datatype"));
  if (input.contains("data")) {
    add_elements(input["data"], input["datatype"] == "FP32", tensor.elements);
  } else {
    require(input.contains("parameters") && input["parameters"].contains("binary_data_size"),
            "it has neither 'data' nor the parameter 'binary_data_size'");
    std::string_view bytes = take_bytes(binary, input["parameters"]["binary_data_size"]);
    while (!bytes.empty() && tensor.elements.size() <= tensor.rows * tensor.columns)
      tensor.elements.push_back(take_element(bytes));
  }
  require(tensor.elements.size() == tensor.rows * tensor.columns,
          "it has {} elements than its shape, {}, calls for",
          tensor.elements.size() < tensor.rows * tensor.columns ? "fewer" : "more", shape.dump());
}

}  // namespace

InputTensor read_tensor(const nlohmann::json& input, std::string_view& binary) {
  InputTensor tensor{input.at("name")};
  try {
    read_contents(input, binary, tensor);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("input {}: {}", data::shown(tensor.name), error.what()));
  }
  return tensor;
}

}  // namespace hotrow::inference
