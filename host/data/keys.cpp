#include "hotrow/keys.h"

#include <fmt/format.h>

#include "host/data/values.h"

namespace hotrow {

std::vector<Key> keys_of(const std::vector<std::string>& texts, const KeyOptions& options) {
  std::vector<Key> keys;
  keys.reserve(texts.size());
  try {
    for (const std::string& text : texts) {
      const std::string_view cell = data::trimmed(text);
      keys.push_back(options.hexadecimal ? data::hex_key_of(cell) : data::key_of(cell));
    }
  } catch (const data::BadLine& error) {
    throw InvalidArgument(fmt::format("the id at index {} {}", keys.size(), error.what()));
  }
  return keys;
}

}  // namespace hotrow
