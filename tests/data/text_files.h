#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "host/data/input_reader.h"
#include "host/data/inspection.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {

inline constexpr std::array kCompressions = {"gzip", "zstd", "xz", "bzip2"};

using Samples = std::vector<data::Sample>;

// Reads texts as `hotrow train` would.
class TextFiles : public testing::Test {
 protected:
  std::vector<data::Input> file_of(const std::string& text) const {
    return {{folder.write("log", text)}};
  }

  // With the schema that is there.
  Samples read_again(std::vector<data::Input> inputs,
                     data::Labels labels = data::Labels::kRequired) {
    dataset.labels = labels;
    inspect(dataset, inputs);
    const data::InputReader reader(dataset, inputs);
    data::ReadAhead<data::Piece> pieces({reader.in_order()}, 0, 1);
    Samples samples;
    bad_lines = 0;
    while (const std::optional<data::Piece> piece = pieces.take()) add(*piece, samples);
    return samples;
  }
  void add(const data::Piece& piece, Samples& samples) {
    for (std::size_t row = 0; row < piece.samples.size(); ++row)
      samples.push_back(piece.samples[row]);
    bad_lines += piece.bad_lines;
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

  // Takes libarchive's names for a compression and for an archive's format.
  std::string packed(const std::string& text, const char* filter,
                     const char* format = "raw") const {
    archive* const out = archive_write_new();
    if (filter != nullptr) archive_write_add_filter_by_name(out, filter);
    archive_write_set_format_by_name(out, format);
    archive_write_open_filename(out, (folder / "packed").c_str());
    archive_entry* const entry = archive_entry_new();
    archive_entry_set_pathname(entry, "log");
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(text));
    archive_write_header(out, entry);
    archive_write_data(out, text.data(), text.size());
    archive_entry_free(entry);
    EXPECT_EQ(archive_write_free(out), ARCHIVE_OK);
    return read_file(folder / "packed");
  }

  std::string gzipped(const std::string& text) const { return packed(text, "gzip"); }

  TemporaryFolder folder;
  data::Dataset dataset;
  // How many the last reading skipped.
  std::uint64_t bad_lines = 0;
};

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace hotrow::test
