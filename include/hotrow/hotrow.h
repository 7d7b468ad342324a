// Include this header for the whole public API. Start reading at client.h and table.h.

#pragma once

#include "hotrow/array.h"
#include "hotrow/checkpoint.h"
#include "hotrow/client.h"
#include "hotrow/cluster.h"
#include "hotrow/coordinator.h"
#include "hotrow/error.h"
#include "hotrow/initializers.h"
#include "hotrow/keys.h"
#include "hotrow/optimizers.h"
#include "hotrow/partitioners.h"
#include "hotrow/server.h"
#include "hotrow/table.h"
#include "hotrow/types.h"
#include "hotrow/variable.h"
