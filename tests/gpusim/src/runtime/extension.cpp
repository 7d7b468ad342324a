#include "extension.h"

#include "base/memory.h"
#include "base/stats.h"
#include "runtime/streams.h"

using namespace gpusim;

namespace {

thread_local const Task* running_task;

}  // namespace

void gpusim_enqueue(cudaStream_t stream, const char* name, bool (*step)(void*),
                    void (*destroy)(void*), void* arg) {
  const Lock lock;
  const std::shared_ptr<void> owner(arg, destroy != nullptr ? destroy : +[](void*) {});
  api([&] {
    enqueue(resolve(stream),
            {name, cudaGraphNodeTypeKernel, [step, owner](Task& task) {
               running_task = &task;
               const bool done = step(owner.get());
               running_task = nullptr;
               if (done)
                 StatsLine("library", task.region, task.device).text("name", task.operation.name);
               return done ? Step::kDone : Step::kWaiting;
             }});
  });
}

void* gpusim_map(const void* pointer, size_t bytes, int write) {
  if (bytes == 0) return nullptr;
  const Lock lock;
  const u64 address = to_address(pointer);
  const Allocation* allocation = memory().find(address);
  if (allocation == nullptr || !allocation->contains(address, bytes))
    fatal(format("%s: invalid %zu-byte %s at %p: ",
                 running_task != nullptr ? running_task->operation.name.c_str() : "gpusim_map",
                 bytes, write != 0 ? "write" : "read", pointer) +
          memory().explain(address, bytes));
  return allocation->host(address);
}

int gpusim_device_of(const void* pointer) {
  const Lock lock;
  const Allocation* allocation = memory().find(to_address(pointer));
  return allocation != nullptr && (allocation->kind == MemoryKind::kDevice ||
                                   allocation->kind == MemoryKind::kManaged)
             ? allocation->device
             : -1;
}

int gpusim_save_device() { return this_thread().has_context ? this_thread().device : -1; }

void gpusim_restore_device(int saved) {
  this_thread().has_context = saved >= 0;
  this_thread().device = std::max(saved, 0);
}

void gpusim_mark(const char* region) {
  const Lock lock;
  engine().region = region != nullptr ? region : "";
}
