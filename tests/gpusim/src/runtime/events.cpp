// The event API.
#include "runtime/streams.h"

using namespace gpusim;

struct CUevent_st {
  int device;
  unsigned flags;
  Position position;
};

using Events = Handles<CUevent_st>;

namespace {

TaskPtr recorded_task(cudaEvent_t handle, const char* call) {
  const Position& position = Events::get(handle).position;
  if (position.capture && !position.capture->ended)
    break_capture(*position.capture, cudaErrorCapturedEvent, call);
  if (position.capture)
    fail(cudaErrorInvalidValue,
         std::string(call) + " on an event last recorded during a stream capture");
  return position.task;
}

void join_capture(Stream& stream, const Position& event) {
  if (stream.legacy)
    break_capture(*event.capture, cudaErrorStreamCaptureImplicit,
                  "making the legacy default stream wait for a captured event");
  if (!stream.end.capture) stream.end.capture = event.capture;
  if (stream.end.capture != event.capture)
    break_capture(*stream.end.capture, cudaErrorStreamCaptureMerge, "waiting for another capture");
  stream.end.nodes.insert(event.nodes.begin(), event.nodes.end());
}

}  // namespace

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api([&] {
    require(event);
    *event = Events::create({this_thread().device, flags});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api([&] { Events::destroy(event); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream_handle,
                                     unsigned flags) {
  return api([&] {
    CUevent_st& event = Events::get(handle);
    Stream& stream = resolve(stream_handle);
    if (flags) fail(cudaErrorNotSupported, "external event nodes are not simulated");
    if (event.device != stream.device)
      fail(cudaErrorInvalidResourceHandle, "event recorded on a stream of another device");
    if (!stream.end.capture) enqueue(stream, {});
    event.position = stream.end;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  return api([&] {
    Stream& stream = resolve(stream_handle);
    const Position& event = Events::get(handle).position;
    if (flags) fail(cudaErrorNotSupported, "external event nodes are not simulated");
    if (event.capture && !event.capture->ended) return join_capture(stream, event);
    const TaskPtr task = recorded_task(handle, "cudaStreamWaitEvent");
    if (!task) return;
    if (stream.end.capture)
      break_capture(*stream.end.capture, cudaErrorStreamCaptureIsolation,
                    "waiting for an event from outside the capture");
    follow(stream, {task});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return poll([&] { return recorded_task(event, "cudaEventQuery"); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api([&] {
    const TaskPtr task = recorded_task(event, "cudaEventSynchronize");
    require_safe_during_capture("cudaEventSynchronize");
    synchronize(task, "cudaEventSynchronize");
  });
}

// The simulator's own wall time, which says nothing about a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api([&] {
    const TaskPtr first = recorded_task(start, "cudaEventElapsedTime");
    const TaskPtr last = recorded_task(end, "cudaEventElapsedTime");
    require(first && last && !((start->flags | end->flags) & cudaEventDisableTiming),
            cudaErrorInvalidResourceHandle);
    require(first->done && last->done, cudaErrorNotReady);
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(last->finished_at - first->finished_at).count();
  });
}
