// Stream ordering and the stream API.
#include "runtime/streams.h"

#include <algorithm>
#include <future>

#include "base/stats.h"
#include "runtime/pool.h"

namespace gpusim {
namespace {

constexpr size_t kLongestBacklog = 4096;  // the real launch queue is finite too

Stream* create_stream(Stream stream) {
  static u64 created = 0;
  stream.id = ++created;
  return Handles<Stream>::create(std::move(stream));
}

Stream& per_thread_stream(int device) {
  thread_local PerDevice<Stream*> streams;
  if (streams[device] == nullptr) streams[device] = create_stream({.device = device});
  return *streams[device];
}

TaskPtr end_of(Stream& stream, const char* call) {
  if (stream.end.capture)
    break_capture(*stream.end.capture, cudaErrorStreamCaptureUnsupported, call);
  return stream.legacy ? engine().submit({}, stream.device, stream_order(stream)) : stream.end.task;
}

// A host function gets its own thread, so that other streams go on if it blocks.
Operation host_function(const std::function<void()>& function) {
  return {"host function", cudaGraphNodeTypeHost,
          [function, finished = std::shared_future<void>()](Task&) mutable {
            const bool starting = !finished.valid();
            if (starting) {
              std::promise<void> promise;
              finished = promise.get_future();
              std::thread([function, promise = std::move(promise)]() mutable {
                this_thread().in_host_function = true;
                function();
                promise.set_value();
              }).detach();
            }
            const Unlock unlock;
            return finished.wait_for(std::chrono::milliseconds(starting ? 20 : 0)) ==
                           std::future_status::ready
                       ? Step::kDone
                       : Step::kWaiting;
          }};
}

}  // namespace

Stream& legacy_stream(int device) {
  static PerDevice<Stream*> streams;
  if (streams[device] == nullptr)
    streams[device] = create_stream({.device = device, .legacy = true});
  return *streams[device];
}

Stream& resolve(cudaStream_t handle) {
  const ThreadState& thread = this_thread();
  if (handle == cudaStreamPerThread || ((handle == nullptr) && thread.per_thread_default_stream))
    return per_thread_stream(thread.device);
  return handle == nullptr || handle == cudaStreamLegacy ? legacy_stream(thread.device)
                                                         : Handles<Stream>::get(handle);
}

std::vector<TaskPtr> stream_order(Stream& stream) {
  std::vector<TaskPtr> tasks{stream.end.task};
  if (stream.legacy) {
    for (Stream* other : Handles<Stream>::live()) {
      if (other->legacy || other->device != stream.device ||
          ((other->flags & cudaStreamNonBlocking) != 0))
        continue;
      if (other->end.capture)
        break_capture(*other->end.capture, cudaErrorStreamCaptureImplicit,
                      "use of the legacy default stream");
      tasks.push_back(other->end.task);
    }
    // The set's order depends on addresses, and the schedule must not.
    std::ranges::sort(tasks, {}, [](const TaskPtr& task) { return task ? task->sequence : 0; });
  } else if ((stream.flags & cudaStreamNonBlocking) == 0) {
    tasks.push_back(legacy_stream(stream.device).end.task);
  }
  return tasks;
}

void follow(Stream& stream, std::vector<TaskPtr> tasks) {
  for (const TaskPtr& task : stream_order(stream)) tasks.push_back(task);
  stream.end.task = engine().submit({}, stream.device, tasks);
}

void enqueue(Stream& stream, Operation operation) {
  if (const auto& capture = stream.end.capture) {
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
    capture->graph.nodes.push_back({std::move(operation), stream.device, stream.end.nodes});
    stream.end.nodes = {capture->graph.nodes.size() - 1};
    return;
  }
  stream.end.task = engine().submit(std::move(operation), stream.device, stream_order(stream));
  if (engine().backlog() > kLongestBacklog) engine().demand(stream.end.task);
}

void synchronize(const TaskPtr& task, const char* call) {
  StatsLine line("sync", engine().region, this_thread().device);
  line.text("name", call);
  engine().wait(task);
  Pool::trim_all_to_thresholds();
}

void synchronize(Stream& stream, const char* call) { synchronize(end_of(stream, call), call); }

void synchronize_device(int device, const char* call) {
  wait_for_device(device, call);
  synchronize(nullptr, call);
}

void wait_for_device(int device, const std::string& reason) {
  engine().wait(engine().submit({reason}, device, engine().pending_on(device)));
}

cudaError_t poll(const std::function<TaskPtr()>& find_task, const char* call) {
  bool ready = true;
  const cudaError_t error = api(
      [&] {
        const TaskPtr task = find_task();
        require_safe_during_capture(call);
        ready = !task || task->done;
        engine().demand(task);
      },
      call);
  if (!ready) std::this_thread::yield();
  return error != cudaSuccess || ready ? error : cudaErrorNotReady;
}

}  // namespace gpusim

using namespace gpusim;

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return api([] {});
}

// A priority is only a hint, so the schedule ignores it.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return api([&] {
    require(stream && flags <= cudaStreamNonBlocking);
    *stream = create_stream(
        {.device = this_thread().device, .flags = flags, .priority = std::clamp(priority, -5, 0)});
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithPriority(stream, 0, 0);
}

// The legacy stream still has to follow what a destroyed blocking stream left unfinished.
cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return api([&] {
    const Stream& stream = Handles<Stream>::get(handle);
    TaskPtr& legacy_end = legacy_stream(stream.device).end.task;
    if (!(stream.flags & cudaStreamNonBlocking))
      legacy_end = engine().submit({}, stream.device, {legacy_end, stream.end.task});
    Handles<Stream>::destroy(handle);
  });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api([&] { out(flags) = resolve(stream).flags; });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return api([&] { out(priority) = resolve(stream).priority; });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return api([&] { out(device) = resolve(stream).device; });
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return api([&] { out(id) = resolve(stream).id; });
}

// Stream attributes are performance hints.
cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID,
                                   const cudaStreamAttrValue*) {
  return api([&] { resolve(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api([&] {
    const TaskPtr end = end_of(resolve(stream), "cudaStreamSynchronize");
    require_safe_during_capture("cudaStreamSynchronize");
    synchronize(end, "cudaStreamSynchronize");
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return poll([&] { return end_of(resolve(stream), "cudaStreamQuery"); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api([&] {
    require(function);
    enqueue(resolve(stream), host_function([=] { function(data); }));
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  return api([&] {
    require(callback);
    if (const auto& capture = resolve(stream).end.capture)
      break_capture(*capture, cudaErrorStreamCaptureUnsupported, "cudaStreamAddCallback");
    enqueue(resolve(stream), host_function([=] { callback(stream, cudaSuccess, data); }));
  });
}
