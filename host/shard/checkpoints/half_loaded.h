// HalfLoaded lists the tables and variables that a restore began to replace and did not finish.
// While there are any, the shard holds neither what it had nor the checkpoint, so must not be used.

#pragma once

#include <fmt/format.h>

#include <map>
#include <string>

#include "hotrow/error.h"

namespace hotrow {

class HalfLoaded {
 public:
  // `title` is as in "table 'items'", and `path` is the checkpoint's.
  void add(const std::string& title, const std::string& path) { paths_.emplace(title, path); }
  void remove(const std::string& title) { paths_.erase(title); }

  // Throws Unavailable, naming one, if there are any.
  void require_none() const {
    if (paths_.empty()) return;
    const auto& [title, path] = *paths_.begin();
    throw Unavailable(
        fmt::format("a restore of {} was cut short while it loaded {}, so restore again{}", path,
                    title, title.starts_with("table") ? ", or clear() that table" : ""));
  }

 private:
  std::map<std::string, std::string> paths_;  // by title
};

}  // namespace hotrow
