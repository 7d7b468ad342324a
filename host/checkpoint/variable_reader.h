// A VariableReader reads ranges of a checkpoint's variables. A file is checked whole and may hold
// many variables, so it stays in memory until all of it has been read or newer ones push it out.

#pragma once

#include <list>

#include "host/checkpoint/part_reader.h"

namespace hotrow::checkpoint {

class VariableReader {
 public:
  explicit VariableReader(std::shared_ptr<const ChainEntry> link);

  const ChainEntry& link() const { return *link_; }
  // Returns the index of the manifest's part that has this element, or their count if none has.
  std::size_t file_with(const std::string& variable, std::uint64_t element) const;
  // Visits the pieces that hold the elements from `first` up to `end`. They may hold others too.
  void read(const std::string& variable, std::uint64_t first, std::uint64_t end,
            const std::function<void(const DecodedRecords&)>& visit);

 private:
  struct Place {
    std::size_t file = 0;
    std::size_t piece = 0;
  };
  struct CachedFile {
    std::size_t file = 0;
    std::vector<DecodedRecords> pieces;
    std::uint64_t unread_elements = 0;
  };

  // Puts the file at the front of the cache, reading it if need be.
  CachedFile& fetch(std::size_t file);

  std::shared_ptr<const ChainEntry> link_;
  // Places are keyed by variable, and then by the element after the piece's last.
  std::map<std::string, std::map<std::uint64_t, Place>> places_;
  std::list<CachedFile> cache_;  // the last used first
};

}  // namespace hotrow::checkpoint
