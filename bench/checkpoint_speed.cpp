// Usage: checkpoint_speed FOLDER [TABLE_MIB [DIM [ROUNDS]]]
// Times saving and restoring one Adagrad table beside plain writes and reads of as many bytes in
// the same folder, and measures the memory that they take beyond the table's.
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>

#include "bench/device_under_test.h"
#include "bench/timing.h"
#include "host/base/random.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/commit.h"
#include "host/cpu/runtime/pages.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

using checkpoint::Folder;
using checkpoint::Storage;

constexpr double kMiB = 1 << 20;
constexpr const char* kPlainName = "plain";

double process_mib(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  double kib = 0;
  if (!(status >> kib)) throw InternalError("/proc/self/status has no " + field);
  return kib / 1024;
}

void reset_peak_memory() { std::ofstream("/proc/self/clear_refs") << "5"; }

void drop_from_page_cache(const Folder& folder) {
  for (const std::string& name : folder.list()) {
    const FileDescriptor file(open((folder.path() / name).c_str(), O_RDONLY | O_CLOEXEC));
    require(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED) == 0, "cannot uncache {}", name);
  }
}

class Comparison {
 public:
  Comparison(const std::string& folder, std::uint64_t table_mib, int dim)
      : folder_(storage_.create(storage_.resolve(folder) / "checkpoint_speed")),
        path_(folder_.path() / "saved"),
        options_{dim, Adagrad{}},
        rows_((table_mib << 20) / (2 * sizeof(float) * static_cast<std::size_t>(dim))) {
    Random random(1);
    std::ranges::generate(block_, [&] { return static_cast<std::byte>(random.bits()); });
    std::vector<Key> keys(16384);
    const Table table = client_.table("t", options_);
    table.reserve(rows_ + keys.size());
    for (std::uint64_t first = 0; first < rows_; first += keys.size()) {
      keys.resize(std::min(keys.size(), rows_ - first));
      std::iota(keys.begin(), keys.end(), first);
      table.pull(keys);
    }
    digest_ = table.digest();
    table_mib_ = process_mib("VmRSS:");
  }

  void run_round() {
    save();
    restore("restore from the page cache");

    drop_from_page_cache(storage_.create(path_));
    restore("restore from the disk");
    remove_checkpoint(storage_, path_);
    folder_.sync();

    write_plain();
    read_plain("restore from the page cache");

    drop_from_page_cache(folder_);
    read_plain("restore from the disk");

    folder_.remove_file(kPlainName);
    folder_.sync();
  }

  void report() {
    storage_.create(folder_.path().parent_path()).remove_folder(folder_.path().filename());
    fmt::print("{} rows of dim {} on {}: {:.0f} MiB of files\n", rows_, options_.dim,
               client_.device(), static_cast<double>(bytes_) / kMiB);
    for (auto& [name, own] : ours_) {
      std::vector<double> ratios(own.size());
      std::ranges::transform(plain_[name], own, ratios.begin(), std::divides());
      const double gigabytes = static_cast<double>(bytes_) / 1e9;
      fmt::print("{}: {:.2f} GB/s, plain {:.2f} GB/s, ratio {:.2f} ({:.2f} to {:.2f})\n", name,
                 gigabytes / median(own), gigabytes / median(plain_[name]), median(ratios),
                 std::ranges::min(ratios), std::ranges::max(ratios));
    }
    fmt::print("extra host memory: {:.0f} MiB to save, {:.0f} MiB to restore\n", save_mib_,
               restore_mib_);
  }

 private:
  // A virtual machine may hand memory that has been free for a while back to its host, and is then
  // several times slower to use it. So every timing starts with enough just used and freed.
  void warm_free_memory() const {
    const cpu::Pages memory(rows_ *
                            (64 + 2 * sizeof(float) * static_cast<std::size_t>(options_.dim)));
    std::ranges::fill(std::span(memory.as<char>(), memory.size()), 1);
  }

  void save() {
    warm_free_memory();
    reset_peak_memory();
    std::optional<SaveTicket> ticket;
    const double copy = seconds_for([&] { ticket = client_.save_async(path_); });
    ours_["save to the page cache"].push_back(copy);
    ours_["save to the disk"].push_back(copy + seconds_for([&] { bytes_ = ticket->wait().bytes; }));
    save_mib_ = std::max(save_mib_, process_mib("VmHWM:") - table_mib_);
  }

  void restore(const std::string& name) {
    client_ = Client({.device = device_under_test()});
    const Table table = client_.table("t", options_);
    warm_free_memory();
    reset_peak_memory();
    ours_[name].push_back(seconds_for([&] { client_.restore(path_); }));
    restore_mib_ = std::max(restore_mib_, process_mib("VmHWM:") - table_mib_);
    require(table.digest() == digest_, "the restored table differs");
  }

  // Calls move(offset, block) for as many bytes as the checkpoint has.
  template <class Move>
  double time_blocks(const Move& move) {
    warm_free_memory();
    return seconds_for([&] {
      for (std::uint64_t offset = 0; offset < bytes_; offset += block_.size()) {
        move(offset, block_.first(std::min(block_.size(), bytes_ - offset)));
      }
    });
  }

  void write_plain() {
    const checkpoint::File file = folder_.create_file(kPlainName);
    const double copy =
        time_blocks([&](std::uint64_t offset, auto block) { file.write(offset, block); });
    plain_["save to the page cache"].push_back(copy);
    plain_["save to the disk"].push_back(copy + seconds_for([&] { file.sync(); }));
  }

  void read_plain(const std::string& name) {
    const checkpoint::File file = storage_.open_file(folder_.path() / kPlainName);
    plain_[name].push_back(
        time_blocks([&](std::uint64_t offset, auto block) { file.read(offset, block); }));
  }

  Storage storage_ = Storage::anywhere();
  Folder folder_;
  std::string path_;
  TableOptions options_;
  std::uint64_t rows_;
  Client client_{{.device = device_under_test()}};
  cpu::Pages block_memory_{std::size_t{4} << 20};
  std::span<std::byte> block_{block_memory_.as<std::byte>(), block_memory_.size()};
  std::uint64_t digest_ = 0;
  std::uint64_t bytes_ = 0;
  // Seconds in each round, by what was timed.
  std::map<std::string, std::vector<double>> ours_, plain_;
  // Of the process with the table in it, and the most beyond that.
  double table_mib_ = 0;
  double save_mib_ = 0;
  double restore_mib_ = 0;
};

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) try {
  hotrow::require(argc >= 2 && argc <= 5,
                  "usage: checkpoint_speed FOLDER [TABLE_MIB [DIM [ROUNDS]]]");
  const auto number = [&](int index, int usual) {
    const int value = index < argc ? hotrow::parse_number<int>(argv[index]).value_or(0) : usual;
    hotrow::require(value > 0, "argument {} must be a positive number", index);
    return value;
  };
  hotrow::bench::Comparison comparison(argv[1], static_cast<std::uint64_t>(number(2, 4096)),
                                       number(3, 64));
  for (int round = number(4, 5); round != 0; --round) comparison.run_round();
  comparison.report();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
