// A warm start gives a new job the weights of a checkpoint, whose columns may differ from its own.

#pragma once

#include "host/train/settings.h"
#include "hotrow/client.h"

namespace hotrow::train {

// One worker calls it for the job, before any has declared anything. `options` are the client's.
void warm_start(const Settings& settings, Client& client, const ClientOptions& options,
                const Progress& progress);

}  // namespace hotrow::train
