// This header reads the tensors of a request in the Open Inference Protocol. Each has its elements
// in the request's JSON, or in the bytes that follow that. Errors are InvalidArgument.

#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace hotrow::inference {

// A number that is not whole, or that was sent as a float.
struct Real {
  double value = 0;
  // Whether it had only a float's digits.
  bool is_single = false;
};

// JSON's null is the first. Text refers to the request.
using Element =
    std::variant<std::monostate, bool, std::int64_t, std::uint64_t, Real, std::string_view>;

struct InputTensor {
  std::string name;
  // A tensor of one dimension has one element in each row.
  std::size_t rows = 0;
  std::size_t columns = 1;
  std::vector<Element> elements{};
};

// `input` is one of a request's "inputs". If its elements are binary, this takes them off the start
// of `binary`.
InputTensor read_tensor(const nlohmann::json& input, std::string_view& binary);

}  // namespace hotrow::inference
