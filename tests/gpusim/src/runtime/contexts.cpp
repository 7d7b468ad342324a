#include "runtime/contexts.h"

#include "base/stats.h"
#include "runtime/api.h"

namespace gpusim {

PrimaryContext& primary_context(int device) {
  static PerDevice<PrimaryContext> contexts;
  return contexts[device];
}

void activate_context(int device, const char* call) {
  PrimaryContext& context = primary_context(device);
  if (context.active) return;
  if (config().occupied[config().machine_devices[device]])
    fail(cudaErrorDevicesUnavailable,
         format("%s needs a context on device %d, which another process occupies", call, device));
  context.active = true;
  ++context.generation;
  StatsLine("context", engine().region, device).text("name", call);
}

void bind_context(int device, const char* call) {
  activate_context(device, call);
  this_thread().device = device;
  this_thread().has_context = true;
}

}  // namespace gpusim
