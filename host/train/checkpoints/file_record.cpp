#include "host/train/checkpoints/file_record.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/checksum.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/data/read_ahead.h"
#include "host/train/checkpoints/job_record.h"

namespace hotrow::train {
namespace {

constexpr Duration kBetweenReports{100};
// Files that have no more than this between them get a checksum of every byte.
constexpr std::uint64_t kMostChecksummed = 32 << 20;

std::string count_key() { return fmt::format("{}files", checkpoint::kTrainingPrefix); }

std::string file_key(std::size_t index, const char* field) {
  return fmt::format("{}file.{}.{}", checkpoint::kTrainingPrefix, index, field);
}

std::string value_at(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second;
}

// An object in a bucket has no change time here, and so is never taken to be untouched.
bool is_untouched(std::size_t index, const Metadata& current, const Metadata& recorded) {
  return std::ranges::all_of(std::array{"path", "bytes", "changed"}, [&](const char* field) {
    const std::string key = file_key(index, field);
    return current.contains(key) && current.at(key) == value_at(recorded, key);
  });
}

// With its number, this tells a file from a later one that has been given the same.
std::string birth_of(const std::string& path) {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_BTIME, &status) != 0) return "";
  return fmt::format("{}.{:09}", status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

std::string checksum_of(const data::Input& input, const Progress& progress) {
  return data::reading(input, [&] {
    const std::unique_ptr<data::File> file = data::open_file(input.path);
    std::vector<char> block(checkpoint::Checksum::kBlockBytes);
    checkpoint::Checksum checksum;
    Deadline report(kBetweenReports);
    for (std::uint64_t offset = 0; offset <= file->size(); offset += block.size()) {
      checksum.add(std::as_bytes(std::span(block).first(file->read(offset, block))));
      if (!report.passed()) continue;
      progress();
      report = Deadline(kBetweenReports);
    }
    return fmt::format("{:016x}", checksum.value());
  });
}

Metadata record_file(std::size_t index, const data::Input& input, const Metadata& known,
                     bool reads_all) {
  Metadata entries{{file_key(index, "path"), printable(input.name)},
                   {file_key(index, "bytes"), fmt::to_string(input.bytes)}};
  if (struct stat status{}; stat(input.path.c_str(), &status) == 0) {
    entries[file_key(index, "changed")] =
        fmt::format("{}.{:09}", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    entries[file_key(index, "inode")] = fmt::format("{}@{}", status.st_ino, birth_of(input.path));
    entries[file_key(index, "written")] =
        fmt::format("{}.{:09}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  const std::string key = file_key(index, reads_all ? "checksum" : "fingerprint");
  if (known.contains(key) && is_untouched(index, entries, known)) {
    entries[key] = known.at(key);
  } else {
    entries[key] =
        reads_all ? checksum_of(input, [] {}) : fmt::format("{:016x}", fingerprint(input));
  }
  return entries;
}

}  // namespace

Metadata record_files(const std::vector<data::Input>& inputs, const Metadata& known,
                      unsigned threads, const Progress& progress) {
  std::uint64_t bytes = 0;
  for (const data::Input& input : inputs) bytes += input.bytes;
  using Records = data::ReadAhead<Metadata>;
  const auto next_job = [&, next = std::size_t{0}](const std::stop_token& /*stop*/) mutable {
    const std::size_t index = next++;
    const auto job = [&inputs, &known, index, reads_all = bytes <= kMostChecksummed] {
      return record_file(index, inputs[index], known, reads_all);
    };
    return index < inputs.size() ? Records::Job(job) : nullptr;
  };
  Records records({next_job}, threads, threads);
  Metadata files{{count_key(), fmt::to_string(inputs.size())}};
  Deadline report(kBetweenReports);
  while (std::optional<Metadata> entries = records.take()) {
    files.merge(*entries);
    if (!report.passed()) continue;
    progress();
    report = Deadline(kBetweenReports);
  }
  return files;
}

void require_same_files(const CheckpointInfo& saved, const std::vector<data::Input>& inputs,
                        const Metadata& files, const Progress& progress) {
  const Metadata& before = saved.metadata;
  require(value_at(before, count_key()) == files.at(count_key()),
          "checkpoint {} was trained on {} file(s), but this job has {}{}", saved.path,
          value_at(before, count_key()), inputs.size(), kNewJobAdvice);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto earlier = [&](const char* field) {
      return value_at(before, file_key(index, field));
    };
    const auto matches = [&](const char* field) {
      return earlier(field) == value_at(files, file_key(index, field));
    };
    if (is_untouched(index, files, before)) continue;
    // Format 1 has a checksum of every file, however large.
    const bool has_checksum = !earlier("checksum").empty();
    const bool is_same =
        matches("bytes") &&
        (has_checksum
             ? matches("checksum") || earlier("checksum") == checksum_of(inputs[index], progress)
             : matches("fingerprint"));
    require(is_same,
            "checkpoint {} was trained on other data: {} differs from the {} that it read{}",
            saved.path, files.at(file_key(index, "path")),
            value_at(before, file_key(index, "path")), kNewJobAdvice);
    // A fingerprint could miss an edit, but the file system shows that there has been one.
    require(has_checksum || !matches("inode") || matches("written"),
            "{} has been written to since checkpoint {} read it. If its bytes are the same, run "
            "touch -d @{} on it{}",
            inputs[index].name, saved.path, earlier("written"), kNewJobAdvice);
  }
}

}  // namespace hotrow::train
