#include "tests/nccl_job/job.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace nccl_job {
namespace {

constexpr std::chrono::milliseconds pause_in_long{50};

void issue(const Group& group) {
  if (group.size() > 1) require(nccl().group_start(), "start a group");
  for (const Operation& operation : group) operation.issue();
  if (group.size() > 1) require(nccl().group_end(), "end a group");
}

/// The child runs the exit handlers of every library in the process, without their threads.
void fork_and_wait() {
  const pid_t child = ::fork();
  if (child == 0) std::exit(0);
  int status = -1;
  if (child < 0 || ::waitpid(child, &status, 0) != child || status != 0) {
    fail("a forked child did not exit cleanly: its wait status is " + std::to_string(status));
  }
}

/// What happens while an iteration's operations are under way.
void meanwhile(const Run& run, int iteration, int iterations) {
  if (run.scenario == "fork" && iteration == (iterations - 1) / 2) fork_and_wait();
  if (run.scenario == "long") std::this_thread::sleep_for(pause_in_long);
}

/// Those of the groups that are on one communicator, captured from its stream.
class Graph {
 public:
  Graph(const Communicator& on, const std::vector<Group>& groups) : stream_{on.stream()} {
    require(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "begin a capture");
    for (const Group& group : groups) {
      if (is_on(on, group)) issue(group);
    }
    require(cudaStreamEndCapture(stream_, &graph_), "end a capture");
    require(cudaGraphInstantiateWithFlags(&launcher_, graph_, 0), "instantiate a graph");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    require(cudaGraphExecDestroy(launcher_), "destroy a graph");
    require(cudaGraphDestroy(graph_), "destroy a graph");
  }

  static bool is_on(const Communicator& on, const Group& group) {
    return !group.empty() && &group.front().communicator() == &on;
  }

  void launch() const { require(cudaGraphLaunch(launcher_, stream_), "launch a graph"); }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t launcher_ = nullptr;
};

}  // namespace

Job::Job(const Options& options)
    : options_{options},
      world_{!options.unnamed},
      split_{options.split.kind == Split::none
                 ? nullptr
                 : std::make_unique<Communicator>(world_, options.split, !options.unnamed)},
      log_{options, world_.rank()} {}

void Job::run(const Run& run, std::size_t bytes) {
  const int iterations =
      run.scenario == "long"
          ? static_cast<int>(std::chrono::seconds{options_.seconds} / pause_in_long)
          : options_.iterations;
  run.as_graph ? replay(run, bytes, iterations) : call(run, bytes, iterations);
}

Job::Groups Job::make(const Run& run, std::size_t bytes, int iteration) const {
  const Communicator& split = split_ ? *split_ : world_;
  return groups_of(run.scenario,
                   {options_.on_split ? split : world_, options_.on_split ? world_ : split, bytes,
                    iteration, options_.skip_self});
}

void Job::prepare(Groups& groups) {
  ++seed_;
  for (Group& group : groups) {
    for (Operation& operation : group) operation.prepare(seed_);
  }
}

void Job::check(const Groups& groups) {
  for (const Group& group : groups) {
    for (const Operation& operation : group) all_is_right_ &= operation.is_right();
  }
}

/// Memory is allocated and freed only while no kernel runs, since either may wait for the GPU.
void Job::call(const Run& run, std::size_t bytes, int iterations) {
  for (int first = 0, end = 0; first < iterations; first = end) {
    end = first + std::min(options_.in_flight, iterations - first);
    std::vector<Groups> in_flight;
    for (int i = first; i < end; ++i) prepare(in_flight.emplace_back(make(run, bytes, i)));
    for (int i = first; i < end; ++i) {
      log_.begin(run, i);
      std::ranges::for_each(in_flight[i - first], issue);
      log_.end(run, i, in_flight[i - first]);
      meanwhile(run, i, iterations);
    }
    for (const Groups& groups : in_flight) check(groups);
  }
}

/// Replays share their buffers, so those in flight together have the same data.
void Job::replay(const Run& run, std::size_t bytes, int iterations) {
  Groups groups = make(run, bytes, 0);
  std::vector<std::unique_ptr<Graph>> graphs;
  for (const Communicator* on : {&world_, split_.get()}) {
    if (on && std::ranges::any_of(groups, [&](const Group& g) { return Graph::is_on(*on, g); })) {
      graphs.push_back(std::make_unique<Graph>(*on, groups));
    }
  }
  for (int first = 0, end = 0; first < iterations; first = end) {
    end = first + std::min(options_.in_flight, iterations - first);
    prepare(groups);
    for (int i = first; i < end; ++i) {
      log_.begin(run, i);
      for (const auto& graph : graphs) graph->launch();
      log_.end(run, i, groups);
      if (options_.mixed) {
        log_.begin(run, i);
        std::ranges::for_each(groups, issue);
        log_.end({run.scenario, false}, i, groups);
      }
      meanwhile(run, i, iterations);
    }
    check(groups);
  }
}

}  // namespace nccl_job
