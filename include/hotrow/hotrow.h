#pragma once

#include "hotrow/client.h"
#include "hotrow/error.h"
#include "hotrow/initializers.h"
#include "hotrow/optimizers.h"
#include "hotrow/server.h"
#include "hotrow/table.h"
#include "hotrow/types.h"
