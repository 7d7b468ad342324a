#include "host/data/order/place.h"

#include <nlohmann/json.hpp>

#include "host/base/require.h"
#include "host/base/text.h"

namespace hotrow::data {

// Checkpoints hold these names.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SplitRun, first, end, piece, rows, share_begin, share_end,
                                   strand)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lane, runs, next_strand, window, taken)

std::string to_json(const Place& place) {
  constexpr std::array kOrders{"format-1", "by-row", "by-split"};
  nlohmann::json json{{"order", kOrders[static_cast<std::size_t>(place.order)]},
                      {"bad_lines", place.bad_lines}};
  if (place.order == Place::Order::kBySplit) {
    json["groups"] = place.groups;
    json["splits"] = place.splits;
    json["lanes"] = place.lanes;
  }
  return json.dump();
}

Place place_from_json(const std::string& text) try {
  require_shallow_json(text);
  const auto json = nlohmann::json::parse(text);
  const std::string order = json.at("order");
  if (order == "format-1") return {Place::Order::kFormatOne, json.at("bad_lines")};
  if (order == "by-row") return {Place::Order::kByRow, json.at("bad_lines")};
  Place place{Place::Order::kBySplit, json.at("bad_lines"), json.at("groups"), json.at("splits"),
              json.at("lanes").get<std::vector<Lane>>()};
  require(order == "by-split" && place.groups != 0 && !place.lanes.empty(),
          "the position in the data is malformed");
  return place;
} catch (const nlohmann::json::exception& error) {
  throw InvalidArgument("the position in the data is malformed: " + printable(error.what()));
}

}  // namespace hotrow::data
