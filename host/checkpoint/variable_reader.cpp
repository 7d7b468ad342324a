#include "host/checkpoint/variable_reader.h"

#include <algorithm>

namespace hotrow::checkpoint {

VariableReader::VariableReader(std::shared_ptr<const ChainEntry> link) : link_(std::move(link)) {
  const std::vector<Part>& parts = link_->manifest.parts;
  for (std::size_t file = 0; file < parts.size(); ++file) {
    if (parts[file].kind != PartKind::kVariables) continue;
    for (std::size_t piece = 0; piece < parts[file].pieces.size(); ++piece) {
      const auto& [name, count, first] = parts[file].pieces[piece];
      places_[name][first + count] = {file, piece};
    }
  }
}

std::size_t VariableReader::file_with(const std::string& variable, std::uint64_t element) const {
  const std::map<std::uint64_t, Place>& places = places_.at(variable);
  const auto found = places.upper_bound(element);
  return found == places.end() ? link_->manifest.parts.size() : found->second.file;
}

void VariableReader::read(const std::string& variable, std::uint64_t first, std::uint64_t end,
                          const std::function<void(const DecodedRecords&)>& visit) {
  const std::map<std::uint64_t, Place>& places = places_.at(variable);
  for (auto place = places.upper_bound(first); first < end && place != places.end(); ++place) {
    CachedFile& cached = fetch(place->second.file);
    visit(cached.pieces[place->second.piece]);
    const std::uint64_t count = std::min(end, place->first) - first;
    first += count;
    cached.unread_elements -= std::min(cached.unread_elements, count);
    if (cached.unread_elements == 0) cache_.pop_front();
  }
}

VariableReader::CachedFile& VariableReader::fetch(std::size_t file) {
  if (const auto found = std::ranges::find(cache_, file, &CachedFile::file);
      found != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, found);
    return cache_.front();
  }
  const std::vector<Part>& parts = link_->manifest.parts;
  constexpr std::uint64_t kMaxCachedBytes = std::uint64_t{64} << 20;
  std::uint64_t bytes = parts[file].bytes;
  cache_.remove_if([&](const CachedFile& older) {
    return (bytes += parts[older.file].bytes) > kMaxCachedBytes;
  });
  CachedFile loaded{file, read_part({link_.get(), &parts[file]}, BufferPool())};
  for (const Piece& piece : parts[file].pieces) loaded.unread_elements += piece.count;
  return cache_.emplace_front(std::move(loaded));
}

}  // namespace hotrow::checkpoint
