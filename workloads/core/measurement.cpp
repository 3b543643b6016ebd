#include "workloads/core/measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

namespace fabscope {
namespace {

/// Iterations in flight: enough that a stream never waits for the host, and few enough that a
/// long run is not held in memory.
constexpr std::size_t run_ahead = 16;

class Measurement final : public Trial {
 public:
  Measurement(Rank& rank, Stream stream, Step& step, const Repeats& repeats,
              const std::string& phase, const std::string& label)
      : rank_{rank},
        stream_{stream},
        step_{step},
        repeats_{repeats},
        phase_{phase},
        label_{label} {}

 private:
  void set_up(bool checks) override {
    step_.connect();
    if (checks) fill(rank_, stream_, step_.inputs(0));
  }

  Task iterate(PhaseKind kind, std::int64_t count) override {
    const bool is_measured = kind == PhaseKind::measured;
    if (repeats_.graph_launches == 0 || !is_measured) co_await repeat(kind, count);
    if (repeats_.graph_launches > 0)
      co_await replay(kind, is_measured ? repeats_.graph_launches : 1);
  }

  void enqueue(PhaseKind kind, std::int64_t iteration) {
    const Phase phase = rank_.phase(phase_, iteration, kind);
    last_ = step_.enqueue();
  }

  Task repeat(PhaseKind kind, std::int64_t count) {
    std::deque<Ticket> in_flight;
    for (std::int64_t done = 0; done < count; ++done) {
      for (auto next = done + std::ssize(in_flight); next < count && in_flight.size() < run_ahead;
           ++next) {
        enqueue(kind, next);
        in_flight.push_back(last_);
      }
      co_await rank_.wait(in_flight.front());
      in_flight.pop_front();
      if (kind == PhaseKind::measured) rank_.show_progress(label_, done + 1, count, "iterations");
    }
  }

  Task replay(PhaseKind kind, std::int64_t launches) {
    const std::int64_t each = repeats_.iterations;
    for (std::int64_t launch = 0; launch < launches; ++launch) {
      rank_.launch(graph_, [&] {
        for (std::int64_t i = 0; i < each; ++i) enqueue(kind, launch * each + i);
      });
      co_await rank_.wait_for_all();
      if (kind == PhaseKind::measured) {
        rank_.show_progress(label_, (launch + 1) * each, launches * each, "iterations");
      }
    }
  }

  Task check(std::uint64_t round) override {
    if (round > 0) {
      fill(rank_, stream_, step_.inputs(round));
      spoil(rank_, stream_, step_.outputs(round));
      co_await rank_.wait_for_all();
      step_.enqueue();
      co_await rank_.wait_for_all();
    }
    for (const Content& output : step_.outputs(round)) {
      rank_.check(stream_, last_, output.buffer, output.pattern);
    }
  }

  void spoil_outputs() override { spoil(rank_, stream_, step_.outputs(0)); }

  Rank& rank_;
  Stream stream_;
  Step& step_;
  const Repeats& repeats_;
  const std::string& phase_;
  const std::string& label_;
  Graph graph_ = rank_.graph(stream_);
  Ticket last_;
};

}  // namespace

Repeats::Repeats(const Options& options, const Option<std::int64_t>& iters)
    : iterations{options[iters]},
      warmups{options[option::warmup_iters]},
      checks{options[option::check]} {}

std::vector<Bytes> read_size_sweep(const Options& options, const Option<Bytes>& size) {
  constexpr std::size_t max_sizes = 100'000;
  const Bytes fallback = size.default_value();
  const auto low = options.given(options.has(size) ? size : option::minbytes);
  const auto high = options.given(options.has(size) ? size : option::maxbytes);
  const std::uint64_t first =
      low ? low->count : std::min(fallback.count, high.value_or(Bytes{~0ULL}).count);
  const std::uint64_t last = high ? high->count : std::max(fallback.count, first);
  if (first > last) {
    options.reject(option::minbytes, fmt::format("{} is more than the last size, {}. Swap them.",
                                                 to_text(Bytes{first}), to_text(Bytes{last})));
  }
  const auto factor = static_cast<std::uint64_t>(options[option::stepfactor]);
  const Bytes step = options[option::stepbytes];
  if (factor == 1 && step.count == 0)
    options.reject(option::stepbytes, "the step must be above 0.");

  std::vector<Bytes> sizes;
  for (std::uint64_t next = first; next <= last;
       next = factor > 1 ? std::max<std::uint64_t>(1, next * factor) : next + step.count) {
    if (sizes.size() == max_sizes) {
      options.reject(option::maxbytes,
                     fmt::format("the sweep has over {} sizes. Add -f 2.", max_sizes));
    }
    sizes.push_back({next});
  }
  return sizes;
}

void fill(Rank& rank, Stream stream, const std::vector<Content>& contents) {
  for (const Content& content : contents) rank.fill(stream, content.buffer, content.pattern);
}

void spoil(Rank& rank, Stream stream, std::vector<Content> contents) {
  for (Content& content : contents) content.pattern.inverted = true;
  fill(rank, stream, contents);
}

Task Trial::run(Rank& rank, const Repeats& repeats) {
  const std::int64_t checks = rank.has_data() ? repeats.checks : 0;
  {
    const Phase phase = rank.phase("setup", 0, PhaseKind::setup);
    set_up(checks > 0);
  }
  co_await rank.wait_for_all();
  if (!rank.is_outline()) co_await iterate(PhaseKind::warmup, repeats.warmups);
  co_await rank.wait_for_all();
  if (checks > 0) {
    const Phase phase = rank.phase("setup", 0, PhaseKind::setup);
    spoil_outputs();
  }

  co_await rank.barrier();
  co_await iterate(PhaseKind::measured, repeats.iterations);
  // Ranks that share cores must not start checking while others are being timed.
  co_await rank.barrier();
  for (std::int64_t round = 0; round < checks; ++round) {
    const Phase phase = rank.phase("check", round, PhaseKind::check);
    co_await check(static_cast<std::uint64_t>(round));
    co_await rank.wait_for_all();
  }
}

Task measure(Rank& rank, Stream stream, Step& step, const Repeats& repeats,
             const std::string& phase, const std::string& label) {
  Measurement measurement{rank, stream, step, repeats, phase, label};
  co_await measurement.run(rank, repeats);
}

}  // namespace fabscope
