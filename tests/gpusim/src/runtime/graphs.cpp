// Stream capture and the graph API.
#include <algorithm>
#include <utility>

#include "base/stats.h"
#include "runtime/streams.h"

using namespace gpusim;

struct CUgraphExec_st {
  Graph graph;
  TaskPtr last_launch;  // launches of one executable graph never overlap
};

using Graphs = Handles<Graph>;
using Executables = Handles<CUgraphExec_st>;

namespace gpusim {

void break_capture(Capture& capture, cudaError_t code, const std::string& what) {
  capture.invalidated = true;
  fail(code, what + " is not permitted during stream capture");
}

void require_safe_during_capture(const char* call) {
  const cudaStreamCaptureMode mode = this_thread().capture_mode;
  if (mode == cudaStreamCaptureModeRelaxed) return;
  bool prohibited = false;
  for (Stream* stream : Handles<Stream>::live()) {
    Capture* capture = stream->end.capture.get();
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (mode == cudaStreamCaptureModeGlobal && capture->mode == mode))
      prohibited = capture->invalidated = true;
  }
  if (prohibited)
    fail(cudaErrorStreamCaptureUnsupported,
         format("%s is not permitted during stream capture, in this thread's capture mode", call));
}

}  // namespace gpusim

namespace {

// Whether every node is one of `ends` or comes before one.
bool leads_to(const Graph& graph, std::set<size_t> ends) {
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    if (!ends.contains(i)) return false;
    ends.insert(graph.nodes[i].prerequisites.begin(), graph.nodes[i].prerequisites.end());
  }
  return true;
}

cudaGraphExecUpdateResult compare_shape(const Graph& a, const Graph& b) {
  if (!std::ranges::equal(a.nodes, b.nodes, {}, &CUgraphNode_st::prerequisites,
                          &CUgraphNode_st::prerequisites))
    return cudaGraphExecUpdateErrorTopologyChanged;
  const auto type = [](const CUgraphNode_st& node) { return node.operation.type; };
  return std::ranges::equal(a.nodes, b.nodes, {}, type, type)
             ? cudaGraphExecUpdateSuccess
             : cudaGraphExecUpdateErrorNodeTypeChanged;
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return api([&] {
    static u64 captures = 0;
    Stream& stream = resolve(handle);
    if (stream.legacy)
      fail(cudaErrorStreamCaptureUnsupported, "the legacy default stream cannot be captured");
    require(!stream.end.capture, cudaErrorIllegalState);
    stream.end.capture =
        std::make_shared<Capture>(Graph(), &stream, mode, std::this_thread::get_id(), ++captures);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return api([&] {
    out(graph) = nullptr;
    Stream& origin = resolve(handle);
    const std::shared_ptr<Capture> capture = origin.end.capture;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == &origin, cudaErrorStreamCaptureUnmatched);
    require(capture->mode == cudaStreamCaptureModeRelaxed ||
                capture->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread);

    const bool joined = leads_to(capture->graph, origin.end.nodes);
    Graph captured = std::exchange(capture->graph, {});
    capture->ended = true;
    for (Stream* stream : Handles<Stream>::live())
      if (stream->end.capture == capture) stream->end = {stream->end.task};
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
    if (!joined)
      fail(cudaErrorStreamCaptureUnjoined, "a stream forked during capture was not joined back");
    *graph = Graphs::create(std::move(captured));
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  return api([&] {
    const auto& capture = resolve(stream).end.capture;
    out(status) = capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (capture && capture->invalidated) *status = cudaStreamCaptureStatusInvalidated;
    if (capture && id) *id = capture->id;
    if (capture && (graph || dependencies || edges || count))
      fail(cudaErrorNotSupported, "access to a graph during its capture is not simulated");
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return query([&] { std::swap(out(mode), this_thread().capture_mode); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api([&] { Graphs::destroy(graph); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return api([&] {
    auto& all = Graphs::get(graph).nodes;
    for (size_t i = 0; nodes && i < out(count); ++i) nodes[i] = i < all.size() ? &all[i] : nullptr;
    out(count) = nodes ? std::min(*count, all.size()) : all.size();
  });
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return api([&] { out(type) = out(node).operation.type; });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return api([&] {
    require(executable);
    *executable = Executables::create({Graphs::get(graph)});
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api([&] { Executables::destroy(executable); });
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t handle, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* info) {
  return api([&] {
    out(info) = {compare_shape(Executables::get(handle).graph, Graphs::get(graph))};
    require(info->result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure);
    handle->graph = *graph;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t) {
  return api([&] { Executables::get(executable); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
  return api([&] {
    CUgraphExec_st& executable = Executables::get(handle);
    Stream& stream = resolve(stream_handle);
    if (stream.end.capture)
      break_capture(*stream.end.capture, cudaErrorStreamCaptureUnsupported, "cudaGraphLaunch");
    StatsLine("graph_launch", engine().region, stream.device)
        .count("nodes", executable.graph.nodes.size());

    std::vector<TaskPtr> prerequisites = stream_order(stream);
    std::vector<TaskPtr> tasks;
    prerequisites.push_back(executable.last_launch);
    const TaskPtr start = engine().submit({}, stream.device, prerequisites);
    for (const CUgraphNode_st& node : executable.graph.nodes) {
      prerequisites = {start};
      for (size_t earlier : node.prerequisites) prerequisites.push_back(tasks[earlier]);
      tasks.push_back(engine().submit(node.operation, node.device, prerequisites));
    }
    tasks.push_back(start);
    executable.last_launch = stream.end.task = engine().submit({}, stream.device, tasks);
  });
}
