#pragma once

#include <array>
#include <filesystem>

#include "hotrow/hotrow.h"

namespace hotrow::test {

// Tables with each shape of optimizer state, and variables of each dtype.
class SmallModel {
 public:
  explicit SmallModel(Client& client, std::int64_t parts = 2);

  // Pulls and pushes keys that follow from `number`, some of them new, and erases a few.
  void step(std::uint32_t number);
  void steps(std::uint32_t first, std::uint32_t end);
  // Of everything, step counts included.
  std::uint64_t digest() const;

  const std::vector<Table>& tables() const { return tables_; }
  const std::vector<Variable>& variables() const { return variables_; }

 private:
  Client& client_;
  std::vector<Table> tables_;
  std::vector<Variable> variables_;
};

// Of a checkpoint, or the newest of a series, in a new embedded client.
std::uint64_t restored_digest(const std::string& path);

// In order, and without a series' lock.
std::vector<std::string> names_in(const std::filesystem::path& folder);
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& contents);
// The path of a checkpoint's last part of that kind: "rows", say.
std::string part_of(const std::string& checkpoint, const std::string& kind);

enum class Damage : std::uint8_t { kTruncated, kBitFlipped, kMissing };
inline constexpr std::array kAllDamage = {Damage::kTruncated, Damage::kBitFlipped,
                                          Damage::kMissing};
void damage(const std::string& path, Damage how);

// Within tests/fixtures.
std::string fixture(const std::string& name);

}  // namespace hotrow::test
