#pragma once

#include <list>

#include "host/checkpoint/part_reader.h"

namespace hotrow::checkpoint {

// Reads stretches of one checkpoint's variables. A file is checked whole, and many variables may
// share it, so it stays in memory until all of it has been asked for or newer ones push it out.
class VariableReader {
 public:
  explicit VariableReader(std::shared_ptr<const Link> link);

  const Link& link() const { return *link_; }
  // The place among the manifest's parts of the file that has this element.
  std::size_t file_with(const std::string& variable, std::uint64_t element) const;
  // The pieces that hold the elements from `first` up to `end`, and perhaps others beside them.
  void read(const std::string& variable, std::uint64_t first, std::uint64_t end,
            const std::function<void(const LoadedPiece&)>& visit);

 private:
  struct Place {
    std::size_t file = 0;
    std::size_t piece = 0;
  };
  struct CachedFile {
    std::size_t file = 0;
    std::vector<LoadedPiece> pieces;
    std::uint64_t unread_elements = 0;
  };

  // Puts it at the front of the cache.
  CachedFile& fetch(std::size_t file);

  std::shared_ptr<const Link> link_;
  // By variable, and then by the element after a piece's last.
  std::map<std::string, std::map<std::uint64_t, Place>> places_;
  std::list<CachedFile> cache_;  // the last used first
};

}  // namespace hotrow::checkpoint
