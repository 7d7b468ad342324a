// Which calls a stream capture prohibits, and in which threads.
#include <thread>

#include "cases.h"

namespace {

using Call = std::function<cudaError_t()>;

constexpr auto kGlobal = cudaStreamCaptureModeGlobal;
constexpr auto kThreadLocal = cudaStreamCaptureModeThreadLocal;
constexpr auto kRelaxed = cudaStreamCaptureModeRelaxed;

enum class Caller : bool { kCapturingThread, kOtherThread };

// Makes the call during a capture, and says whether it was refused. It checks that a refusal, and
// nothing else, invalidates the capture.
bool is_refused(const Call& call, cudaStreamCaptureMode capture_mode, Caller caller,
                cudaStreamCaptureMode caller_mode) {
  cudaStream_t stream = new_stream();
  cudaError_t result = cudaSuccess;
  const auto call_in_mode = [&] {
    OK(cudaThreadExchangeStreamCaptureMode(&caller_mode));
    CHECK(caller_mode == kGlobal);
    result = call();
    OK(cudaThreadExchangeStreamCaptureMode(&caller_mode));
  };
  OK(cudaStreamBeginCapture(stream, capture_mode));
  if (caller == Caller::kOtherThread) {
    std::thread(call_in_mode).join();
  } else {
    call_in_mode();
  }
  const bool refused = result == cudaErrorStreamCaptureUnsupported;
  CHECK(refused || result == cudaSuccess);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph) ==
        (refused ? cudaErrorStreamCaptureInvalidated : cudaSuccess));
  return refused;
}

void unsafe_calls_need_the_relaxed_mode() {
  cudaStream_t stream = new_stream();
  cudaMemPool_t pool = new_pool();
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  void* pointer = nullptr;
  int value = 0;
  const std::vector<Call> calls = {
      [&] { return cudaEventQuery(event); },
      [&] { return cudaEventSynchronize(event); },
      [&] { return cudaStreamQuery(stream); },
      [&] { return cudaStreamSynchronize(stream); },
      [&] { return cudaMalloc(&pointer, 4); },
      [&] { return cudaMemcpy(&value, pointer, 4, cudaMemcpyDefault); },
      [&] { return cudaFree(pointer); },
      [&] { return cudaMallocHost(&pointer, 4); },
      [&] { return cudaFreeHost(pointer); },
      [&] { return cudaHostRegister(&value, 4, 0); },
      [&] { return cudaHostUnregister(&value); },
      [&] { return cudaMallocAsync(&pointer, 4, stream); },
      [&] { return cudaFreeAsync(pointer, stream); },
      [&] { return cudaMemPoolTrimTo(pool, 0); },
  };
  for (const Call& call : calls) {
    CHECK(is_refused(call, kGlobal, Caller::kOtherThread, kGlobal));
    CHECK(!is_refused(call, kGlobal, Caller::kOtherThread, kRelaxed));
  }
}

void the_modes_decide() {
  void* pointer = nullptr;
  const Call call = [&] { return cudaMalloc(&pointer, 4); };
  for (const auto capture_mode : {kGlobal, kThreadLocal, kRelaxed}) {
    for (const auto mode : {kGlobal, kThreadLocal, kRelaxed}) {
      CHECK(is_refused(call, capture_mode, Caller::kOtherThread, mode) ==
            (capture_mode == kGlobal && mode == kGlobal));
      CHECK(is_refused(call, capture_mode, Caller::kCapturingThread, mode) ==
            (capture_mode != kRelaxed && mode != kRelaxed));
    }
  }
}

void work_on_other_streams_is_allowed() {
  const Buffer<int> buffer(1);
  cudaStream_t stream = new_stream();
  CHECK(!is_refused([&] { return cudaMemsetAsync(buffer.data, 0, 4, stream); }, kGlobal,
                    Caller::kOtherThread, kGlobal));
}

void no_mode_allows_waiting_for_the_capturing_device() {
  CHECK(is_refused(cudaDeviceSynchronize, kRelaxed, Caller::kOtherThread, kRelaxed));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {CASE(unsafe_calls_need_the_relaxed_mode, "cudaEventQuery is not permitted"),
       CASE(the_modes_decide, "cudaMalloc is not permitted"),
       CASE(work_on_other_streams_is_allowed),
       CASE(no_mode_allows_waiting_for_the_capturing_device, "cudaDeviceSynchronize is not")});
}
