#include "host/checkpoint/exchange/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "host/base/host_device.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/rows/variable_spec.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::array<std::string_view, 13> kTypeNames = {
    "BOOL", "U8", "I8", "U16", "I16", "F16", "BF16", "U32", "I32", "F32", "U64", "I64", "F64"};
constexpr const char* kMetadataKey = "__metadata__";
constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

void add_tensor(Header& header, const std::string& name, const nlohmann::json& entry,
                std::uint64_t start, std::uint64_t file_bytes) {
  const auto type = entry.at("dtype").get<std::string>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
  require(end <= file_bytes - start, "it ends before tensor '{}' does", name);
  const std::optional<ElementType> known = type_named(type);
  if (!known) {
    header.unsupported[name] = type;
    return;
  }
  const TensorInfo tensor{name, *known, entry.at("shape").get<Shape>(), start + begin};
  require(begin <= end && end - begin == tensor.bytes(), "tensor '{}' does not fit its shape",
          name);
  header.tensors[name] = tensor;
}

}  // namespace

std::size_t size_of(ElementType type) {
  if (type >= ElementType::kU64) return 8;
  if (type >= ElementType::kU32) return 4;
  return type >= ElementType::kU16 ? 2 : 1;
}

std::string name_of(ElementType type) {
  return std::string(kTypeNames[static_cast<std::size_t>(type)]);
}

std::optional<ElementType> type_named(std::string_view name) {
  const auto* const known = std::ranges::find(kTypeNames, name);
  if (known == kTypeNames.end()) return std::nullopt;
  return static_cast<ElementType>(known - kTypeNames.begin());
}

ElementType element_type(DType dtype) {
  if (dtype == DType::kFloat32) return ElementType::kF32;
  return dtype == DType::kInt32 ? ElementType::kI32 : ElementType::kI64;
}

std::uint64_t TensorInfo::bytes() const { return element_count(shape) * size_of(type); }

std::string make_header(std::span<TensorInfo> tensors, const Metadata& metadata) {
  nlohmann::json entries = nlohmann::json::object();
  if (!metadata.empty()) entries[kMetadataKey] = metadata;
  std::uint64_t end = 0;
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (TensorInfo& tensor : tensors) {
      if (size_of(tensor.type) != width) continue;
      require(!entries.contains(tensor.name) && tensor.name != kMetadataKey,
              "the name '{}' is taken, so a tensor cannot have it", tensor.name);
      tensor.offset = std::exchange(end, end + tensor.bytes());
      entries[tensor.name] = {{"dtype", name_of(tensor.type)},
                              {"shape", tensor.shape},
                              {"data_offsets", {tensor.offset, end}}};
    }
  }
  constexpr std::size_t kCacheLine = 64;
  std::string header = std::string(kLengthBytes, ' ') + entries.dump();
  header.resize(round_up(header.size(), kCacheLine), ' ');
  const std::uint64_t length = header.size() - kLengthBytes;
  std::memcpy(header.data(), &length, kLengthBytes);
  for (TensorInfo& tensor : tensors) tensor.offset += header.size();
  return header;
}

Header parse_header(std::span<const std::byte> file) {
  std::uint64_t length = 0;
  require(file.size() >= kLengthBytes, "it is too short for a safetensors file");
  std::memcpy(&length, file.data(), kLengthBytes);
  require(length <= std::min(kMaxHeaderBytes, file.size() - kLengthBytes),
          "it is cut off, or is not a safetensors file");
  const auto* const text = reinterpret_cast<const char*>(file.data()) + kLengthBytes;
  try {
    require_shallow_json({text, length});
    const auto entries = nlohmann::json::parse(text, text + length);
    require(entries.is_object(), "its header is not a JSON object");
    Header header;
    for (const auto& [name, entry] : entries.items()) {
      if (name != kMetadataKey) {
        add_tensor(header, name, entry, kLengthBytes + length, file.size());
      } else if (!entry.is_null()) {
        entry.get_to(header.metadata);
      }
    }
    return header;
  } catch (const nlohmann::json::exception& error) {
    throw InvalidArgument(std::string("its header is malformed: ") + error.what());
  }
}

}  // namespace hotrow::checkpoint
