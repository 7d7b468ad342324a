#include "cuda/runtime/graph.h"

namespace hotrow::gpu {

Graph::Graph(const Queue& queue, const std::function<void()>& work)
    : queue_(queue), executable_(nullptr, Destroy{queue.ordinal}) {
  const DeviceGuard guard(queue_.ordinal);
  std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, Destroy> graph(nullptr,
                                                                     Destroy{queue.ordinal});
  const auto end_capture = [&] {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(queue_.stream, &captured);
    graph.reset(captured);
    return status;
  };
  // Other threads go on allocating, which a stricter mode would forbid.
  check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeRelaxed), "begin a graph");
  try {
    work();
  } catch (...) {
    warn_on_failure(end_capture(), "end a graph");
    throw;
  }
  check(end_capture(), "end a graph");
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), "prepare a graph");
  executable_.reset(executable);
}

void Graph::launch() const {
  const DeviceGuard guard(queue_.ordinal);
  check(cudaGraphLaunch(executable_.get(), queue_.stream), "launch a graph");
}

}  // namespace hotrow::gpu
