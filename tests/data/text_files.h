#pragma once

#include <zlib.h>
#include <zstd.h>

#include "host/data/dataset.h"
#include "host/data/text/infer_schema.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {

using Samples = std::vector<data::Sample>;

// Reads texts as `hotrow train` would.
class TextFiles : public testing::Test {
 protected:
  std::vector<data::Input> file_of(const std::string& text) const {
    return {{folder.write("log", text)}};
  }

  // With the schema that is there.
  Samples read_again(const std::vector<data::Input>& inputs,
                     data::Labels labels = data::Labels::kRequired) const {
    dataset.check(inputs, labels);
    Samples samples;
    const auto source = dataset.read(inputs, labels);
    for (data::Sample sample; source->next(sample);) samples.push_back(sample);
    return samples;
  }
  Samples read(const std::string& text, const data::ColumnFlags& flags = {}) {
    dataset.schema = infer_schema(file_of(text), dataset.text, flags);
    return read_again(file_of(text));
  }
  std::string features_of(const std::string& text, const data::ColumnFlags& flags = {}) {
    read(text, flags);
    return dataset.schema.describe_features();
  }

  // The error, without the folder.
  std::string refusal(const std::string& text, const data::ColumnFlags& flags = {}) {
    try {
      read(text, flags);
    } catch (const InvalidArgument& error) {
      std::string message = error.what();
      return message.erase(message.find(folder.path()), folder.path().size() + 1);
    }
    return "it was accepted";
  }

  std::string gzipped(const std::string& text) const {
    gzFile file = gzopen((folder / "packed").c_str(), "wb");
    gzwrite(file, text.data(), static_cast<unsigned>(text.size()));
    gzclose(file);
    return read_file(folder / "packed");
  }
  static std::string zstd_packed(const std::string& text) {
    std::string packed(ZSTD_compressBound(text.size()), 0);
    packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
    return packed;
  }

  TemporaryFolder folder;
  data::Dataset dataset;
};

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace hotrow::test
