// Streams, events and graphs.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda_double/double.h"

namespace {

using fabscope::cuda_double::Queued;
using fabscope::cuda_double::WorkQueue;
using Clock = std::chrono::steady_clock;
using Moment = std::shared_future<Clock::time_point>;

/// What launching it does to a stream, in the order of capture, which respects every dependency.
struct Graph {
  std::vector<std::function<void(cudaStream_t)>> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
  unsigned long long id = 0;
  bool capturing = true;
};

}  // namespace

// CUDA's headers declare these, and leave them to us.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  std::shared_ptr<Graph> graph;
};

struct CUgraphExec_st {
  std::shared_ptr<Graph> graph;
};

struct CUuserObject_st {
  std::shared_ptr<void> object;
};

struct CUevent_st {
  Moment latest;
  std::weak_ptr<Graph> capture;  ///< Set if it was last recorded as a dependency inside one.
  cudaGraph_t capture_handle = nullptr;
};

struct CUstream_st {
  CUstream_st() : worker{[this] { serve(); }} {}
  ~CUstream_st() {
    push(nullptr, Queued::never);
    worker.join();
  }

  void push(std::function<void()> work, Queued queued) {
    const std::scoped_lock lock{mutex};
    if (unfinished == 0) hardware_queue = nullptr;
    if (queued != Queued::never) {
      if (!hardware_queue) hardware_queue = &WorkQueue::choose();
      work = hardware_queue->add(std::move(work), queued);
    }
    queue.push_back(std::move(work));
    ++unfinished;
    added.notify_one();
  }

  void serve() {
    for (;;) {
      std::unique_lock lock{mutex};
      added.wait(lock, [&] { return !queue.empty(); });
      const std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      if (!work) return;
      work();
      --unfinished;
    }
  }

  [[nodiscard]] Graph* capturing() const {
    const auto graph = capture.lock();
    return graph && graph->capturing ? graph.get() : nullptr;
  }

  std::weak_ptr<Graph> capture;
  cudaGraph_t capture_handle = nullptr;
  std::mutex mutex;
  std::condition_variable added;
  std::deque<std::function<void()>> queue;
  std::atomic<int> unfinished{0};
  WorkQueue* hardware_queue = nullptr;
  std::thread worker;
};
// NOLINTEND(readability-identifier-naming)

namespace fabscope::cuda_double {
namespace {

CUstream_st& resolve(cudaStream_t stream) {
  static auto* const default_stream = new CUstream_st;
  const bool is_default = !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  return is_default ? *default_stream : *stream;
}

Moment mark(cudaStream_t stream, Queued queued = Queued::until_started) {
  const auto promise = std::make_shared<std::promise<Clock::time_point>>();
  Moment moment = promise->get_future();
  resolve(stream).push([promise] { promise->set_value(Clock::now()); }, queued);
  return moment;
}

cudaError_t record(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  Graph* graph = resolve(stream).capturing();
  if (!graph) {
    *event = {mark(stream)};
  } else if (flags & cudaEventRecordExternal) {
    graph->nodes.emplace_back([event](cudaStream_t on) { *event = {mark(on)}; });
  } else {
    event->capture = stream->capture;
    event->capture_handle = stream->capture_handle;
  }
  return cudaSuccess;
}

/// NCCL's own events, which are not timed, do not come this way.
cudaError_t record_and_count(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  static struct Count {
    ~Count() {
      if (std::getenv("CUDA_DOUBLE_COUNTS_EVENTS"))
        std::fprintf(stderr, "timed events: %d\n", value.load());
    }
    std::atomic<int> value{0};
  } count;
  ++count.value;
  return record(event, stream, flags);
}

cudaError_t wait_for(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (const auto graph = event->capture.lock(); graph && graph->capturing) {
    resolve(stream).capture = graph;  // It joins the capture.
    resolve(stream).capture_handle = event->capture_handle;
  } else if (event->latest.valid() && !resolve(stream).capturing()) {
    resolve(stream).push([moment = event->latest] { moment.wait(); }, Queued::until_finished);
  }
  return cudaSuccess;
}

cudaError_t query(cudaEvent_t event) {
  const bool done = !event->latest.valid() ||
                    event->latest.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
  return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t elapsed(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->latest.valid() || !end->latest.valid()) return cudaErrorInvalidResourceHandle;
  if (query(start) != cudaSuccess || query(end) != cudaSuccess) return cudaErrorNotReady;
  *milliseconds =
      std::chrono::duration<float, std::milli>{end->latest.get() - start->latest.get()}.count();
  return cudaSuccess;
}

cudaError_t begin_capture(cudaStream_t stream) {
  static unsigned long long captures = 0;
  stream->capture_handle = new CUgraph_st{std::make_shared<Graph>()};
  stream->capture_handle->graph->id = ++captures;
  stream->capture = stream->capture_handle->graph;
  return cudaSuccess;
}

cudaError_t describe_capture(cudaStream_t stream, cudaStreamCaptureStatus* status,
                             unsigned long long* id, cudaGraph_t* handle, const void** nodes,
                             const void** edges, std::size_t* count) {
  const Graph* graph = resolve(stream).capturing();
  *status = graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (id && graph) *id = graph->id;
  if (handle && graph) *handle = stream->capture_handle;
  if (nodes) *nodes = nullptr;
  if (edges) *edges = nullptr;
  if (count) *count = 0;
  return cudaSuccess;
}

cudaError_t describe_capture_without_edges(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                           unsigned long long* id, cudaGraph_t* handle,
                                           const void** nodes, std::size_t* count) {
  return describe_capture(stream, status, id, handle, nodes, nullptr, count);
}

template <typename T>
cudaError_t create(T** handle) {
  *handle = new T;
  return cudaSuccess;
}

template <typename T>
cudaError_t destroy(T* handle) {
  delete handle;
  return cudaSuccess;
}

struct Streams {
  std::mutex mutex;
  std::set<cudaStream_t> open{nullptr};
};

Streams& streams() {
  static auto* const all = new Streams;
  return *all;
}

cudaError_t open_stream(cudaStream_t* stream) {
  const std::scoped_lock lock{streams().mutex};
  streams().open.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t close_stream(cudaStream_t stream) {
  std::unique_lock lock{streams().mutex};
  streams().open.erase(stream);
  lock.unlock();
  return destroy(stream);
}

/// Callers spin on this, and the cores are few.
cudaError_t query_stream(cudaStream_t stream) {
  if (resolve(stream).unfinished == 0) return cudaSuccess;
  std::this_thread::sleep_for(std::chrono::microseconds{100});
  return cudaErrorNotReady;
}

cudaError_t instantiate(cudaGraphExec_t* out, cudaGraph_t graph) {
  return give(out, new CUgraphExec_st{graph->graph});
}

void add_graphs(Functions& functions) {
  functions.insert({
      {"cudaStreamBeginCapture", address_of(begin_capture)},
      {"cudaStreamIsCapturing",
       address_of([](cudaStream_t stream, cudaStreamCaptureStatus* status) {
         return describe_capture(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
       })},
      {"cudaStreamEndCapture", address_of([](cudaStream_t stream, cudaGraph_t* graph) {
         (*graph = stream->capture_handle)->graph->capturing = false;
         return cudaSuccess;
       })},
      {"cudaGraphAddEventRecordNode",
       address_of([](void** node, cudaGraph_t graph, void*, std::size_t, cudaEvent_t event) {
         graph->graph->nodes.emplace_back([event](cudaStream_t on) { *event = {mark(on)}; });
         *node = event;
         return cudaSuccess;
       })},
      {"cudaUserObjectCreate", address_of([](cudaUserObject_t* out, void* data, cudaHostFn_t free) {
         *out = new CUuserObject_st{{data, free}};
         return cudaSuccess;
       })},
      {"cudaGraphRetainUserObject", address_of([](cudaGraph_t graph, cudaUserObject_t object) {
         graph->graph->user_objects.push_back(object->object);
         return destroy(object);  // NCCL always hands its reference over.
       })},
      {"cudaGraphInstantiateWithFlags", address_of(instantiate)},
      {"cudaGraphInstantiate", address_of(instantiate)},
      {"cudaGraphLaunch", address_of([](cudaGraphExec_t launcher, cudaStream_t stream) {
         for (const auto& node : launcher->graph->nodes) node(stream);
         return cudaSuccess;
       })},
      {"cudaGraphDestroy", address_of(destroy<CUgraph_st>)},
      {"cudaGraphExecDestroy", address_of(destroy<CUgraphExec_st>)},
  });
}

}  // namespace

void enqueue(cudaStream_t stream, std::function<void()> work, Queued queued) {
  if (Graph* graph = resolve(stream).capturing()) {
    graph->nodes.emplace_back(
        [work = std::move(work), queued](cudaStream_t on) { enqueue(on, work, queued); });
  } else {
    resolve(stream).push(std::move(work), queued);
  }
}

void synchronize(cudaStream_t stream) { mark(stream, Queued::never).wait(); }

cudaError_t synchronize_device() {
  std::vector<Moment> ends;
  std::unique_lock lock{streams().mutex};
  for (cudaStream_t stream : streams().open) ends.push_back(mark(stream, Queued::never));
  lock.unlock();
  for (const Moment& end : ends) end.wait();
  return cudaSuccess;
}

void add_streams(Functions& functions, int cuda) {
  if (cuda >= 13) {
    functions["cudaStreamGetCaptureInfo"] = address_of(describe_capture);
  } else {
    functions["cudaStreamGetCaptureInfo_v3"] = address_of(describe_capture);
    functions["cudaStreamGetCaptureInfo_v2"] = address_of(describe_capture_without_edges);
  }
  add_graphs(functions);
  functions.insert({
      {"cudaStreamCreateWithFlags", address_of(open_stream)},
      {"cudaStreamCreateWithPriority", address_of(open_stream)},
      {"cudaStreamGetPriority", address_of([](cudaStream_t, int* out) { return give(out, 0); })},
      {"cudaDeviceGetStreamPriorityRange", address_of([](int* lowest, int* highest) {
         *lowest = 0;
         return give(highest, -1);
       })},
      {"cudaStreamDestroy", address_of(close_stream)},
      {"cudaStreamQuery", address_of(query_stream)},
      {"cudaDeviceSynchronize", address_of(synchronize_device)},
      {"cudaDeviceReset", address_of(synchronize_device)},
      {"cudaStreamWaitEvent", address_of(wait_for)},
      {"cudaStreamSynchronize", address_of([](cudaStream_t stream) {
         synchronize(stream);
         return cudaSuccess;
       })},
      {"cudaLaunchHostFunc", address_of([](cudaStream_t stream, cudaHostFn_t call, void* data) {
         enqueue(stream, [=] { call(data); });
         return cudaSuccess;
       })},
      {"cudaEventCreate", address_of(create<CUevent_st>)},
      {"cudaEventCreateWithFlags", address_of(create<CUevent_st>)},
      {"cudaEventDestroy", address_of(destroy<CUevent_st>)},
      {"cudaEventRecordWithFlags", address_of(record_and_count)},
      {"cudaEventRecord",
       address_of([](cudaEvent_t event, cudaStream_t stream) { return record(event, stream, 0); })},
      {"cudaEventQuery", address_of(query)},
      {"cudaEventElapsedTime", address_of(elapsed)},
      {"cudaEventSynchronize", address_of([](cudaEvent_t event) {
         if (event->latest.valid()) event->latest.wait();
         return cudaSuccess;
       })},
  });
}

}  // namespace fabscope::cuda_double
