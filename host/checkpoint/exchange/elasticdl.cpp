// An ElasticDL checkpoint file is one protobuf message, in a layout from before or after February
// 2020. Nothing in it says which, nor which of two numberings its dtypes have.
#include <protozero/pbf_reader.hpp>

#include <algorithm>

#include "host/base/require.h"
#include "host/checkpoint/exchange/foreign_tensor.h"
#include "host/rows/variable_spec.h"

namespace hotrow::checkpoint {
namespace {

using Bytes = std::string_view;

// Holds a message's fields by number. Unknown ones are kept too, and never asked for.
class Fields {
 public:
  explicit Fields(Bytes message) {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      const std::uint32_t field = reader.tag();
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        numbers_[field].push_back(reader.get_int64());
      } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view view = reader.get_view();
        strings_[field].emplace_back(view.data(), view.size());
      } else {
        reader.skip();
      }
    }
  }

  // Protobuf leaves out a field that is zero or empty, so an absent one reads as that.
  std::int64_t number(std::uint32_t field) const {
    return numbers_.contains(field) ? numbers_.at(field).back() : 0;
  }
  Bytes string(std::uint32_t field) const {
    return strings_.contains(field) ? strings_.at(field).back() : Bytes();
  }
  std::vector<Bytes> strings(std::uint32_t field) const {
    return strings_.contains(field) ? strings_.at(field) : std::vector<Bytes>();
  }
  // A repeated number may be packed or not.
  std::vector<std::int64_t> numbers(std::uint32_t field) const {
    std::vector<std::int64_t> all;
    if (numbers_.contains(field)) all = numbers_.at(field);
    for (const Bytes packed : strings(field)) {
      const char* const end = packed.data() + packed.size();
      for (const char* at = packed.data(); at != end;) {
        all.push_back(static_cast<std::int64_t>(protozero::decode_varint(&at, end)));
      }
    }
    return all;
  }

 private:
  std::map<std::uint32_t, std::vector<std::int64_t>> numbers_;
  std::map<std::uint32_t, std::vector<Bytes>> strings_;
};

using Numbering = std::map<std::int64_t, ElementType>;

const Numbering& tensorflow_numbering() {
  using enum ElementType;
  static const Numbering types = {{1, kF32}, {2, kF64}, {3, kI32},   {4, kU8},    {5, kI16},
                                  {6, kI8},  {9, kI64}, {10, kBool}, {14, kBF16}, {19, kF16}};
  return types;
}

const Numbering& older_numbering() {
  using enum ElementType;
  static const Numbering types = {{1, kI8},  {2, kI16}, {3, kI32}, {4, kI64},
                                  {5, kF16}, {6, kF32}, {7, kF64}, {8, kBool}};
  return types;
}

struct EncodedTensor {
  std::string name;
  std::int64_t dtype = 0;
  Shape shape;
  Bytes content;
  std::optional<std::vector<Key>> ids{};

  bool fits(const Numbering& numbering) const {
    return numbering.contains(dtype) &&
           size_of(numbering.at(dtype)) * element_count(shape) == content.size();
  }
};

struct EncodedModel {
  std::map<std::string, std::int64_t> dims;
  std::vector<EncodedTensor> tensors;
  const Numbering* numbering = &tensorflow_numbering();
};

std::map<std::string, std::int64_t> read_dims(const std::vector<Bytes>& table_infos) {
  std::map<std::string, std::int64_t> dims;
  for (const Bytes bytes : table_infos) {
    const Fields info(bytes);
    dims[std::string(info.string(1))] = info.number(2);
  }
  return dims;
}

EncodedTensor read_tensor_proto(Bytes name, Bytes bytes) {
  const Fields proto(bytes);
  EncodedTensor tensor{std::string(name), proto.number(1), {}, proto.string(4)};
  for (const Bytes dim : Fields(proto.string(2)).strings(2))
    tensor.shape.push_back(Fields(dim).number(1));
  return tensor;
}

EncodedModel read_final_layout(const Fields& top) {
  EncodedModel model{read_dims(top.strings(2)), {}};
  for (const Bytes bytes : top.strings(3)) {
    const Fields entry(bytes);
    model.tensors.push_back(read_tensor_proto(entry.string(1), entry.string(2)));
  }
  for (const Bytes bytes : top.strings(4)) {
    const Fields entry(bytes);
    const Fields slices(entry.string(2));
    model.tensors.push_back(read_tensor_proto(entry.string(1), slices.string(1)));
    model.tensors.back().ids = slices.numbers(2);
  }
  return model;
}

bool has_no_rows(const EncodedTensor& tensor) {
  return tensor.ids && tensor.ids->empty() && tensor.content.empty();
}

EncodedModel read_legacy_layout(const Fields& top) {
  EncodedModel model{read_dims(top.strings(3)), {}};
  for (const Bytes bytes : top.strings(2)) {
    const Fields tensor(bytes);
    const std::string name(tensor.string(1));
    model.tensors.push_back({name, tensor.number(5), tensor.numbers(2), tensor.string(3)});
    if (model.dims.contains(name)) model.tensors.back().ids = tensor.numbers(4);
  }
  // Both numberings fit only code 3, on which they agree, and 5, where float16 is the likelier.
  const auto is_older = [](const EncodedTensor& tensor) {
    return has_no_rows(tensor) || tensor.fits(older_numbering());
  };
  if (std::ranges::all_of(model.tensors, is_older)) model.numbering = &older_numbering();
  return model;
}

ForeignTensor as_tensor(const std::string& title, const std::vector<Key>& ids) {
  const Buffer bytes = allocate_host(ids.size() * sizeof(Key));
  std::ranges::copy(ids, bytes.as<Key>());
  return {title, ElementType::kI64, {std::ssize(ids)}, bytes};
}

// Returns the file's version.
std::uint64_t add_file(ForeignModel& model, const File& file) {
  const Buffer mapped = file.map();
  const Fields top({mapped.as<char>(), mapped.size()});
  const bool is_legacy =
      std::ranges::any_of(top.strings(2), [](Bytes entry) { return Fields(entry).number(5) != 0; });
  const EncodedModel encoded = is_legacy ? read_legacy_layout(top) : read_final_layout(top);
  for (const auto& [name, dim] : encoded.dims) model.tables[name].dim = dim;
  for (const EncodedTensor& tensor : encoded.tensors) {
    if (has_no_rows(tensor)) continue;
    require(tensor.fits(*encoded.numbering) && !tensor.content.empty(),
            "'{}' has {} bytes, which do not fit its shape and its dtype, number {}", tensor.name,
            tensor.content.size(), tensor.dtype);
    const ForeignTensor values{
        fmt::format("'{}' in {}", tensor.name, file.path().string()),
        encoded.numbering->at(tensor.dtype), tensor.shape,
        mapped.slice(static_cast<std::size_t>(tensor.content.data() - mapped.as<char>()),
                     tensor.content.size())};
    if (tensor.ids) {
      model.tables[tensor.name].rows.push_back({as_tensor(values.title, *tensor.ids), values});
    } else {
      require(model.variables.emplace(tensor.name, values).second, "'{}' comes twice", tensor.name);
    }
  }
  require(top.number(1) >= 0, "its version is negative");
  return static_cast<std::uint64_t>(top.number(1));
}

}  // namespace

ForeignModel read_elasticdl(const std::vector<File>& files) {
  ForeignModel model;
  for (const File& file : files) {
    try {
      const std::uint64_t version = add_file(model, file);
      require(&file == &files.front() || version == model.version,
              "its version is {}, but that of {} is {}", version, files.front().path().string(),
              model.version);
      model.version = version;
    } catch (const protozero::exception&) {
      throw InvalidArgument(file.path().string() +
                            " is cut off, or is not an ElasticDL checkpoint");
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(file.path().string() + ": " + error.what());
    }
  }
  return model;
}

}  // namespace hotrow::checkpoint
