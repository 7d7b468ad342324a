#include "host/train/recordings.h"

namespace hotrow::train {
namespace {

constexpr std::uint32_t kSightingsToRecord = 3;
// These bound the memory, and the time spent on capturing, where shapes keep changing.
constexpr std::size_t kMostSightedShapes = 8;
constexpr std::size_t kMostGraphs = 16;

}  // namespace

bool Recordings::is_usual(const Shape& shape) {
  if (!device_.is_gpu()) return false;
  if (graphs_.contains(shape)) return true;
  if (sightings_.size() > kMostSightedShapes) sightings_.clear();
  return graphs_.size() < kMostGraphs && ++sightings_[shape] >= kSightingsToRecord;
}

void Recordings::replay(const Shape& shape, const std::function<void()>& work) {
  auto found = graphs_.find(shape);
  if (found == graphs_.end()) found = graphs_.emplace(shape, device_.record(work)).first;
  found->second();
}

}  // namespace hotrow::train
