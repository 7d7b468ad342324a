// This writes a shard's status in Prometheus's text format.

#pragma once

#include "host/protocol/messages.h"

namespace hotrow::monitor {

std::string metrics_text(const protocol::ShardStatus& status);

}  // namespace hotrow::monitor
