// The primary context of each device, and its binding to threads. Callers hold the engine lock.
#pragma once

#include "base/basics.h"

struct CUctx_st {
  bool active = false;
  gpusim::u64 generation = 0;  // How often it has been made. A reset discards what it had loaded.
};

namespace gpusim {

using PrimaryContext = CUctx_st;

PrimaryContext& primary_context(int device);

// Makes the device's context unless it is active, or fails the current API call if another process
// occupies the device. `call` is named in the message and the statistics.
void activate_context(int device, const char* call);

// As activate_context, and then makes that context the calling thread's current one.
void bind_context(int device, const char* call);

}  // namespace gpusim
