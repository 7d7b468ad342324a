// These functions answer the requests that go through all of a table, a part of it at a time.

#pragma once

#include "host/shard/tables/table_catalog.h"
#include "host/shard/turn.h"

namespace hotrow {

Message scan_rows(TableCatalog& tables, const protocol::Scan& request);
protocol::StateChunk scan_state(TableCatalog& tables, const protocol::ScanState& request);

protocol::TopKProgress search(TableCatalog& tables, const protocol::TopK& request,
                              const Device& device, const Turn& turn);

}  // namespace hotrow
