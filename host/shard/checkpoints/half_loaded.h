// HalfLoaded lists the tables and variables that a restore began to replace and did not finish.
// While there are any, the shard holds neither what it had nor the checkpoint, so must not be used.

#pragma once

#include <map>
#include <string>

namespace hotrow {

class HalfLoaded {
 public:
  // `title` is as in "table 'items'", and `path` is the checkpoint's.
  void add(const std::string& title, const std::string& path) { paths_.emplace(title, path); }
  void remove(const std::string& title) { paths_.erase(title); }

  // Throws Unavailable, naming one, if there are any.
  void require_none() const;

 private:
  std::map<std::string, std::string> paths_;  // by title
};

}  // namespace hotrow
