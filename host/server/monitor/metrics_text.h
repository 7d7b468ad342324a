#pragma once

#include "host/protocol/messages.h"

namespace hotrow::monitor {

// In Prometheus's text format.
std::string metrics_text(const protocol::ShardStatus& status);

}  // namespace hotrow::monitor
