#include "workloads/builtin/measurement.h"

#include <deque>

namespace fabscope {
namespace {

constexpr std::int64_t max_iterations = 1'000'000'000;

/// Iterations in flight: enough that a stream never waits for the host, and few enough that a
/// long run is not held in memory.
constexpr std::size_t run_ahead = 16;

class Measurement {
 public:
  Measurement(Rank& rank, Stream stream, Step& step, const Repeats& repeats,
              const std::string& phase, const std::string& label)
      : rank_{rank},
        stream_{stream},
        step_{step},
        repeats_{repeats},
        phase_{phase},
        label_{label} {}

  Task run() {
    {
      const Phase phase = rank_.phase("setup", 0, PhaseKind::setup);
      step_.connect();
      if (checks_ > 0) fill_inputs(0);
    }
    co_await rank_.wait_for_all();
    co_await iterate(PhaseKind::warmup, repeats_.warmups);
    const Graph graph = rank_.graph(stream_);
    if (repeats_.graph_launches > 0) co_await replay(graph, PhaseKind::warmup, 1);
    if (checks_ > 0) {
      const Phase phase = rank_.phase("setup", 0, PhaseKind::setup);
      spoil_outputs(0);
    }

    co_await rank_.barrier();
    if (repeats_.graph_launches > 0) {
      co_await replay(graph, PhaseKind::measured, repeats_.graph_launches);
    } else {
      co_await iterate(PhaseKind::measured, repeats_.iterations);
    }
    // Ranks that share cores must not start checking while others are being timed.
    co_await rank_.barrier();
    co_await check();
  }

 private:
  void enqueue(PhaseKind kind, std::int64_t iteration) {
    const Phase phase = rank_.phase(phase_, iteration, kind);
    last_ = step_.enqueue();
  }

  Task iterate(PhaseKind kind, std::int64_t count) {
    std::deque<Ticket> in_flight;
    for (std::int64_t done = 0; done < count; ++done) {
      for (auto next = done + std::ssize(in_flight); next < count && in_flight.size() < run_ahead;
           ++next) {
        enqueue(kind, next);
        in_flight.push_back(last_);
      }
      co_await rank_.wait(in_flight.front());
      in_flight.pop_front();
      if (kind == PhaseKind::measured) rank_.show_progress(label_, done + 1, count);
    }
  }

  Task replay(Graph graph, PhaseKind kind, std::int64_t launches) {
    const std::int64_t each = repeats_.iterations;
    for (std::int64_t launch = 0; launch < launches; ++launch) {
      rank_.launch(graph, [&] {
        for (std::int64_t i = 0; i < each; ++i) enqueue(kind, launch * each + i);
      });
      co_await rank_.wait_for_all();
      if (kind == PhaseKind::measured) {
        rank_.show_progress(label_, (launch + 1) * each, launches * each);
      }
    }
  }

  Task check() {
    for (std::uint64_t round = 0; round < static_cast<std::uint64_t>(checks_); ++round) {
      const Phase phase = rank_.phase("check", static_cast<std::int64_t>(round), PhaseKind::check);
      if (round > 0) {
        fill_inputs(round);
        spoil_outputs(round);
        co_await rank_.wait_for_all();
        step_.enqueue();
        co_await rank_.wait_for_all();
      }
      for (const Content& output : step_.outputs(round)) {
        rank_.check(stream_, last_, output.buffer, output.pattern);
      }
      co_await rank_.wait_for_all();
    }
  }

  void fill_inputs(std::uint64_t round) {
    for (const Content& input : step_.inputs(round))
      rank_.fill(stream_, input.buffer, input.pattern);
  }

  /// So that what the warm-up left cannot pass for a result.
  void spoil_outputs(std::uint64_t round) {
    for (Content& output : step_.outputs(round)) {
      output.pattern.inverted = true;
      rank_.fill(stream_, output.buffer, output.pattern);
    }
  }

  Rank& rank_;
  Stream stream_;
  Step& step_;
  const Repeats& repeats_;
  const std::string& phase_;
  const std::string& label_;
  std::int64_t checks_ = rank_.has_data() ? repeats_.checks : 0;
  Ticket last_;
};

}  // namespace

Repeats::Repeats(const Options& options)
    : iterations{options.integer("iters", 1, max_iterations).value_or(20)},
      warmups{options.integer("warmup_iters", 0, max_iterations).value_or(1)},
      checks{options.integer("check", 0, 10'000).value_or(1)},
      compute{options.get("compute", [](const std::string& text) { return parse_time(text); })
                  .value_or(Seconds{0})} {}

Task measure(Rank& rank, Stream stream, Step& step, const Repeats& repeats,
             const std::string& phase, const std::string& label) {
  Measurement measurement{rank, stream, step, repeats, phase, label};
  co_await measurement.run();
}

}  // namespace fabscope
