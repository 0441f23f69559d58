// Streams, events and graphs, with CUDA's rules for capture.
//
// No work runs until the host waits for some. Then all the work that is ready takes turns, so two
// streams interleave wherever nothing orders them.
#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "machine.h"

namespace emulation {

struct Node;
using Nodes = std::vector<std::shared_ptr<Node>>;

struct Node {
  std::function<void()> work;  // may be empty
  Nodes before;                // in a graph: what it follows
  Nodes after;                 // when enqueued: what waits for it
  size_t unfinished = 0;
  bool done = false;
  size_t end_time = 0;
};

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::vector<cudaStream_t> streams;  // the first one began it
  Nodes nodes;
  bool broken = false;
};

}  // namespace emulation

using namespace emulation;

struct EmulatedStream {
  int device;
  Nodes tail;  // what its next work follows
  std::shared_ptr<Capture> capture;
  Nodes captured_tail;
};

struct EmulatedEvent {
  int device;
  bool timed;
  Nodes nodes;
  std::shared_ptr<Capture> capture;  // in which it was last recorded
  unsigned queries = 0;
};

struct EmulatedGraph {
  Nodes nodes;
};
struct EmulatedGraphExec : EmulatedGraph {};

namespace {

Nodes ready;
std::vector<std::shared_ptr<Capture>> captures;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

EmulatedStream& resolve(cudaStream_t stream) {
  static EmulatedStream defaults[] = {{0, {}, {}, {}}, {1, {}, {}, {}}};
  return stream ? *stream : defaults[current_device()];
}

cudaError_t break_capture(Capture& capture, cudaError_t error) {
  capture.broken = true;
  return error;
}

std::shared_ptr<Node> schedule(std::function<void()> work, const Nodes& before) {
  const auto node = std::make_shared<Node>();
  node->work = std::move(work);
  for (const auto& earlier : before) {
    if (earlier->done) continue;
    earlier->after.push_back(node);
    ++node->unfinished;
  }
  if (node->unfinished == 0) ready.push_back(node);
  return node;
}

void take_turn() {
  const Counters before = counters;
  for (const auto& node : std::exchange(ready, {})) {
    if (node->work) std::exchange(node->work, {})();
    node->done = true;
    node->end_time = counters.thread_switches;
    for (const auto& later : std::exchange(node->after, {})) {
      if (--later->unfinished == 0) ready.push_back(later);
    }
  }
  if (counters.kernels_run == before.kernels_run) return;
  for (const cudaMemcpyKind kind : {cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost}) {
    counters.copies_overlapped[kind] += counters.copies_run[kind] - before.copies_run[kind];
  }
}

bool are_done(const Nodes& nodes) {
  return std::all_of(nodes.begin(), nodes.end(), [](const auto& node) { return node->done; });
}

cudaError_t wait_for(const Nodes& nodes, const std::shared_ptr<Capture>& capture) {
  if (capture) return break_capture(*capture, cudaErrorStreamCaptureUnsupported);
  if (const cudaError_t error = unsafe_call(counters.waits)) return error;
  while (!are_done(nodes)) take_turn();
  return lasting_error;
}

// Whether every node of the capture leads to the end of the stream that began it.
bool is_joined(const Capture& capture) {
  std::map<const Node*, bool> reached;
  for (const auto& node : capture.streams[0]->captured_tail) reached[node.get()] = true;
  return std::all_of(capture.nodes.rbegin(), capture.nodes.rend(), [&](const auto& node) {
    for (const auto& earlier : node->before) reached[earlier.get()] = true;
    return reached[node.get()];
  });
}

template <class Handle, class... Fields>
cudaError_t create(Handle** handle, Fields... fields) {
  const auto held = lock();
  ++counters.allocations;
  *handle = new Handle{fields...};
  return cudaSuccess;
}

template <class Handle>
cudaError_t destroy(Handle* handle) {
  const auto held = lock();
  delete handle;
  return cudaSuccess;
}

}  // namespace

void emulation::drain() {
  while (!ready.empty()) take_turn();
}

cudaError_t emulation::unsafe_call(size_t& counter) {
  ++counter;
  for (const auto& capture : captures) {
    if (thread_mode == cudaStreamCaptureModeGlobal &&
        capture->mode == cudaStreamCaptureModeGlobal) {
      return break_capture(*capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return cudaSuccess;
}

cudaError_t emulation::enqueue(cudaStream_t handle, std::function<void()> work) {
  const auto held = lock();
  EmulatedStream& stream = resolve(handle);
  if (stream.device != current_device()) return cudaErrorInvalidResourceHandle;
  if (!stream.capture) {
    stream.tail = {schedule(std::move(work), stream.tail)};
    return cudaSuccess;
  }
  if (stream.capture->broken) return cudaErrorStreamCaptureInvalidated;
  const auto& node = stream.capture->nodes.emplace_back(std::make_shared<Node>());
  node->work = std::move(work);
  node->before = std::exchange(stream.captured_tail, {node});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) fault("blocking streams are not emulated");
  return create(stream, current_device(), Nodes{}, nullptr, Nodes{});
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return create(event, current_device(), !(flags & cudaEventDisableTiming), Nodes{}, nullptr);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  return wait_for(resolve(stream).tail, resolve(stream).capture);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  return wait_for(event->nodes, event->capture);
}

// The first look at an event takes long enough for a waiting host to poll for interrupts.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto held = lock();
  if (event->capture) return break_capture(*event->capture, cudaErrorCapturedEvent);
  if (const cudaError_t error = unsafe_call(counters.waits)) return error;
  if (event->queries++ == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(6));
  } else {
    take_turn();
  }
  return are_done(event->nodes) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const auto held = lock();
  EmulatedStream& stream = resolve(handle);
  if (event->device != stream.device) return cudaErrorInvalidResourceHandle;
  if (!stream.capture) stream.tail = {schedule({}, stream.tail)};
  event->nodes = stream.capture ? stream.captured_tail : stream.tail;
  event->capture = stream.capture;
  event->queries = 0;
  return cudaSuccess;
}

// Time is counted in thread switches, so that tuning always makes the same choice.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto held = lock();
  for (const cudaEvent_t event : {start, end}) {
    if (!event->timed || event->nodes.empty()) return cudaErrorInvalidResourceHandle;
    if (!are_done(event->nodes)) return cudaErrorNotReady;
  }
  *milliseconds = float(end->nodes[0]->end_time - start->nodes[0]->end_time);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  const auto held = lock();
  EmulatedStream& stream = resolve(handle);
  if (event->capture && !stream.capture) {
    if (event->capture->streams.empty()) return cudaErrorInvalidValue;
    stream.capture = event->capture;
    stream.capture->streams.push_back(&stream);
  }
  if (event->capture != stream.capture) {
    return break_capture(*stream.capture, cudaErrorStreamCaptureIsolation);
  }
  Nodes& tail = stream.capture ? stream.captured_tail : stream.tail;
  tail.insert(tail.end(), event->nodes.begin(), event->nodes.end());
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto held = lock();
  static unsigned long long count = 0;
  if (!stream) return cudaErrorStreamCaptureUnsupported;
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = std::make_shared<Capture>(Capture{++count, mode, {stream}, {}});
  captures.push_back(stream->capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  const std::shared_ptr<Capture> capture = resolve(stream).capture;
  if (!capture || capture->streams[0] != stream) return cudaErrorIllegalState;
  const bool joined = is_joined(*capture);
  captures.erase(std::find(captures.begin(), captures.end(), capture));
  for (const cudaStream_t member : std::exchange(capture->streams, {})) {
    member->capture = nullptr;
    member->captured_tail.clear();
  }
  if (capture->broken) return cudaErrorStreamCaptureInvalidated;
  return joined ? create(graph, capture->nodes) : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  const auto held = lock();
  const std::shared_ptr<Capture>& capture = resolve(stream).capture;
  *status = !capture          ? cudaStreamCaptureStatusNone
            : capture->broken ? cudaStreamCaptureStatusInvalidated
                              : cudaStreamCaptureStatusActive;
  if (capture && id) *id = capture->id;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  const auto held = lock();
  counters.graph_nodes += graph->nodes.size();
  return create(executable, *graph);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t stream) {
  const auto held = lock();
  const std::shared_ptr<Capture>& capture = resolve(stream).capture;
  return capture ? break_capture(*capture, cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  const auto held = lock();
  if (const cudaError_t error = cudaGraphUpload(executable, handle)) return error;
  ++counters.graph_launches;
  EmulatedStream& stream = resolve(handle);
  std::map<const Node*, std::shared_ptr<Node>> copies;
  Nodes all = stream.tail;
  for (const auto& node : executable->nodes) {
    Nodes before = stream.tail;
    for (const auto& earlier : node->before) before.push_back(copies[earlier.get()]);
    all.push_back(copies[node.get()] = schedule(node->work, before));
  }
  stream.tail = {schedule({}, all)};
  return cudaSuccess;
}
