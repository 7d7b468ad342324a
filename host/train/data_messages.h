// These say how places in the data, and lists of inputs, are sent from one process to another.

#pragma once

#include "host/data/order/lane_reader.h"
#include "host/protocol/codec.h"

namespace hotrow::data {

// Change the numbers in kChiefService and kCoordinatorService whenever these change.
auto fields(protocol::Wire, protocol::Is<SplitRun> auto& m) {
  return std::tie(m.first, m.end, m.piece, m.rows, m.share_begin, m.share_end, m.strand);
}
auto fields(protocol::Wire, protocol::Is<Lane> auto& m) {
  return std::tie(m.runs, m.next_strand, m.window, m.taken);
}
auto fields(protocol::Wire, protocol::Is<Place> auto& m) {
  return std::tie(m.order, m.bad_lines, m.groups, m.splits, m.lanes);
}
auto fields(protocol::Wire, protocol::Is<WindowEnd> auto& m) {
  return std::tie(m.rows, m.bad_lines, m.after);
}
auto fields(protocol::Wire, protocol::Is<Input> auto& m) {
  return std::tie(m.path, m.name, m.folder_length, m.layout, m.bytes, m.rows, m.row_groups);
}

}  // namespace hotrow::data
