// Recordings keeps a CUDA graph for each shape of work that keeps coming up.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "host/backend/device.h"

namespace hotrow::train {

class Recordings {
 public:
  // Work of one shape must queue just the same operations, on the same addresses.
  using Shape = std::vector<std::uint64_t>;

  explicit Recordings(Device& device) : device_(device) {}

  // Notes that the shape has come up, and returns whether it should be replayed. The first times
  // it is not, so that its libraries and scratch are ready by then.
  bool is_usual(const Shape& shape);
  // Queues the shape's graph, which `work` is called to capture if there is none yet.
  void replay(const Shape& shape, const std::function<void()>& work);

 private:
  Device& device_;
  std::map<Shape, std::uint32_t> sightings_;
  std::map<Shape, std::function<void()>> graphs_;
};

}  // namespace hotrow::train
