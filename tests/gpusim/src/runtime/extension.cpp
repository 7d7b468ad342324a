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
  const std::shared_ptr<void> owner(arg, destroy ? destroy : +[](void*) {});
  api([&] {
    enqueue(resolve(stream),
            {name, cudaGraphNodeTypeKernel, [step, owner](Task& task) {
               running_task = &task;
               const bool done = step(owner.get());
               running_task = nullptr;
               if (done)
                 StatsLine("library", task.region, task.device).text("name", task.operation.name);
               return done ? Step::Done : Step::Waiting;
             }});
  });
}

void* gpusim_map(const void* pointer, size_t bytes, int write) {
  if (!bytes) return nullptr;
  const Lock lock;
  const u64 address = u64(pointer);
  const Allocation* allocation = memory().find(address);
  if (!allocation || !allocation->contains(address, bytes))
    fatal(format("%s: invalid %zu-byte %s at %p: ",
                 running_task ? running_task->operation.name.c_str() : "gpusim_map", bytes,
                 write ? "write" : "read", pointer) +
          memory().explain(address, bytes));
  return allocation->host(address);
}

int gpusim_device_of(const void* pointer) {
  const Lock lock;
  const Allocation* allocation = memory().find(u64(pointer));
  return allocation &&
                 (allocation->kind == MemoryKind::Device || allocation->kind == MemoryKind::Managed)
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
  engine().region = region ? region : "";
}
