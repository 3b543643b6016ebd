#include "analysis/importers/switches/line_up.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/importers/switches/telemetry.h"
#include "analysis/trace/counter_series.h"

namespace fabscope {
namespace {

using Window = SwitchLineUp::Window;
using Windows = std::vector<Window>;
using Samples = std::vector<SwitchSample>;

void merge(Windows& windows) {
  std::ranges::sort(windows, {}, &Window::start_ns);
  Windows merged;
  for (const Window& window : windows) {
    if (merged.empty() || window.start_ns > merged.back().end_ns) merged.push_back(window);
    merged.back().end_ns = std::max(merged.back().end_ns, window.end_ns);
  }
  windows = std::move(merged);
}

std::int64_t overlap_ns(Window a, Window b) {
  return std::max<std::int64_t>(0, std::min(a.end_ns, b.end_ns) - std::max(a.start_ns, b.start_ns));
}

/// From a rank's first record to its last, on the trace's clock.
Window extent_of(const trace::RankTrace& trace) {
  Window extent{INT64_MAX, INT64_MIN};
  const auto add = [&](std::initializer_list<std::int64_t> times) {
    for (const std::int64_t time : times) {
      if (time == trace::unknown) continue;
      extent = {std::min(extent.start_ns, time), std::max(extent.end_ns, time)};
    }
  };
  for (const auto& phase : trace.phases) add({phase.start_ns, phase.end_ns});
  for (const auto& operation : trace.operations) add({operation.enqueued_ns, operation.end_ns});
  for (const auto& total : trace.totals) add({total.last_completed_ns});
  if (trace.integer("complete")) return extent;
  // These go on while a job hangs.
  for (const auto& counter : trace.counters) add({counter.time_ns});
  for (const auto& clock : trace.clock) add({clock.local_ns + clock.offset_ns});
  return extent;
}

std::optional<Seconds> median_interval(const Samples& samples) {
  if (samples.size() < 2) return std::nullopt;
  std::vector<Seconds> intervals(samples.size() - 1);
  for (std::size_t i = 0; i < intervals.size(); ++i) {
    intervals[i] = from_ns(samples[i + 1].unix_ns - samples[i].unix_ns);
  }
  std::ranges::sort(intervals);
  return percentile(intervals, 50);
}

/// How long each interval between samples, named by its last, lies in the windows.
std::map<std::size_t, std::int64_t> overlaps(const Samples& samples, const Windows& windows) {
  std::map<std::size_t, std::int64_t> all;
  for (const Window& window : windows) {
    const auto next =
        std::ranges::upper_bound(samples, window.start_ns, {}, &SwitchSample::unix_ns);
    for (std::size_t i = std::max<std::size_t>(1, next - samples.begin());
         i < samples.size() && samples[i - 1].unix_ns < window.end_ns; ++i) {
      all[i] += overlap_ns(window, {samples[i - 1].unix_ns, samples[i].unix_ns});
    }
  }
  return all;
}

std::optional<SwitchRise> rise_in(const SampledSeries& series, const Windows& windows,
                                  const SwitchCounter& counter) {
  const Samples& samples = series.samples;
  const auto touched = overlaps(samples, windows);
  if (touched.empty()) return std::nullopt;
  SwitchRise rise;
  double at_most = 0;
  double estimate = 0;
  Seconds inside{0};
  for (const auto& [i, shared_ns] : touched) {
    const std::int64_t length_ns = samples[i].unix_ns - samples[i - 1].unix_ns;
    const bool is_delta = series.kind == CounterKind::delta;
    // After a reset or a wrap, it has counted at least what it now shows.
    const bool fell = !is_delta && samples[i].value < samples[i - 1].value;
    const auto step =
        static_cast<double>(samples[i].value - (is_delta || fell ? 0 : samples[i - 1].value));
    rise.resets += fell;
    at_most += step;
    estimate += step * (static_cast<double>(shared_ns) / static_cast<double>(length_ns));
    if (shared_ns < length_ns) continue;
    rise.at_least += step;
    inside += from_ns(length_ns);
  }
  if (counter.coverage < 1 || rise.resets > 0) return rise;
  rise.at_most = at_most;
  if (at_most == rise.at_least || 2 * inside >= counter.duration) rise.estimate = estimate;
  return rise;
}

/// Of the samples, or of the time nearest to them if they are uneven and that is less.
double backlogged(const Samples& samples, const Windows& windows) {
  double queued_ns = 0, all_ns = 0, queued = 0, all = 0;
  for (const Window& window : windows) {
    const auto first =
        std::ranges::lower_bound(samples, window.start_ns, {}, &SwitchSample::unix_ns);
    for (auto each = first; each != samples.end() && each->unix_ns <= window.end_ns; ++each) {
      const auto before = each - (each != samples.begin()),
                 after = each + (each + 1 != samples.end());
      const auto ns = static_cast<double>(after->unix_ns - before->unix_ns);
      all_ns += ns;
      ++all;
      if (each->value <= min_backlog_bytes) continue;
      queued_ns += ns;
      ++queued;
    }
  }
  return all_ns > 0 ? std::min(queued_ns / all_ns, queued / all) : 0;
}

SwitchCounter measure(const SampledSeries& series, const Windows& windows, SwitchCounter counter) {
  const Samples& samples = series.samples;
  std::int64_t duration_ns = 0;
  std::int64_t covered_ns = 0;
  std::vector<double> values;
  for (const Window& window : windows) {
    duration_ns += window.end_ns - window.start_ns;
    covered_ns += overlap_ns(window, {samples.front().unix_ns, samples.back().unix_ns});
    for (auto at = std::ranges::lower_bound(samples, window.start_ns, {}, &SwitchSample::unix_ns);
         at != samples.end() && at->unix_ns <= window.end_ns; ++at) {
      values.push_back(static_cast<double>(at->value));
    }
  }
  counter.duration = from_ns(duration_ns);
  counter.coverage = static_cast<double>(covered_ns) / static_cast<double>(duration_ns);
  counter.samples = std::ssize(values);
  if (!counter.is_gauge) {
    counter.rise = rise_in(series, windows, counter);
  } else if (!values.empty()) {
    std::ranges::sort(values);
    counter.level = {std::accumulate(values.begin(), values.end(), 0.0) / values.size(),
                     percentile<double>(values, 99), values.back()};
    if (!interpret_counter_name(counter.series.counter).is_watermark)
      counter.level->backlogged = backlogged(samples, windows);
  }
  return counter;
}

std::string describe_miss(const SwitchTelemetry& telemetry, Window run) {
  Window sampled{INT64_MAX, INT64_MIN};
  for (const auto& [key, series] : telemetry.series) {
    sampled = {std::min(sampled.start_ns, series.samples.front().unix_ns),
               std::max(sampled.end_ns, series.samples.back().unix_ns)};
  }
  const std::int64_t early_ns = run.start_ns - sampled.end_ns;
  const std::int64_t late_ns = sampled.start_ns - run.end_ns;
  const std::string where =
      std::max(early_ns, late_ns) < 0
          ? "none was sampled during it"
          : fmt::format("they {} {:.1f} s {}", early_ns >= 0 ? "end" : "begin",
                        from_ns(std::max(early_ns, late_ns)).count(),
                        early_ns >= 0 ? "before it began" : "after it ended");
  return fmt::format(
      "The switch counters do not cover the run, which lasted from Unix time {:.1f} to {:.1f}: {}. "
      "Export that stretch; for a clock or time zone that is off, give --switch-clock-offset.",
      from_ns(run.start_ns).count(), from_ns(run.end_ns).count(), where);
}

void add_sampling_caveats(Report& report) {
  std::set<std::string> coarse;
  std::int64_t series = 0;
  std::int64_t partial = 0;
  std::int64_t reset = 0;
  for (const SwitchCounter& counter : report.switches.counters) {
    const bool is_bounded = counter.rise && counter.rise->at_most;
    if (counter.coverage == 1 &&
        (counter.is_gauge ? !counter.level : is_bounded && !counter.rise->estimate)) {
      coarse.insert(counter.phase.empty() ? "the whole run" : counter.phase);
    }
    if (!counter.phase.empty()) continue;
    ++series;
    partial += counter.coverage < 1;
    reset += counter.rise && counter.rise->resets > 0;
  }
  if (partial > 0) {
    report.warnings.push_back(fmt::format(
        "{} of {} switch counters were not sampled from before the run until after it. Where they "
        "miss part of a phase, its rise is a lower bound. Export a longer stretch.",
        partial, series));
  }
  if (reset > 0) {
    report.notes.push_back(fmt::format(
        "{} of {} switch counters were reset or wrapped in the run, which leaves a lower bound.",
        reset, series));
  }
  if (!coarse.empty()) {
    report.notes.push_back(fmt::format(
        "The switches' samples are too far apart for {}: a rise has only bounds, and a gauge may "
        "have no sample. Sample more often, or run for longer.",
        fmt::join(coarse, ", ")));
  }
}

}  // namespace

Windows& SwitchLineUp::windows_of(std::string_view name) {
  const auto found = std::ranges::find(phases_, name, &Phase::name);
  return (found == phases_.end() ? phases_.emplace_back(Phase{std::string{name}}) : *found).windows;
}

void SwitchLineUp::add_rank(const trace::RankTrace& trace) {
  if (!telemetry_ || !trace.attributes.contains("clock_zero_unix_ns")) return;
  std::int64_t zero_ns = trace.integer("clock_zero_unix_ns");
  if (!trace.clock.empty()) {
    if (!aligned_zero_ns_) aligned_zero_ns_ = zero_ns - trace.clock.front().offset_ns;
    zero_ns = *aligned_zero_ns_;
  }
  const auto add = [&](std::string_view name, Window window) {
    if (window.start_ns >= window.end_ns) return;
    windows_of(name).push_back({zero_ns + window.start_ns, zero_ns + window.end_ns});
  };
  add("", extent_of(trace));
  for (const trace::Stretch& stretch : trace::measured_stretches(trace)) {
    add(trace.phases[stretch.phase].name, {stretch.start_ns, stretch.end_ns});
  }
  for (Phase& phase : phases_) merge(phase.windows);
}

void SwitchLineUp::finish(Report& report) const {
  if (!telemetry_) return;
  report.switches.imported = true;
  if (phases_.empty()) {
    report.warnings.emplace_back(
        "The traces hold no wall-clock times, so the switch counters cannot be lined up with "
        "them.");
    return;
  }
  const Windows& run = phases_.front().windows;
  report.switches.run_unix_ns = {run.front().start_ns, run.back().end_ns};
  std::vector<SwitchCounter> blanks;
  blanks.reserve(telemetry_->series.size());
  for (const auto& [key, series] : telemetry_->series) {
    blanks.push_back({.series = key,
                      .peer = series.peer,
                      .quantity = series.quantity,
                      .is_gauge = series.kind == CounterKind::gauge,
                      .interval = median_interval(series.samples)});
  }
  std::vector<SwitchCounter>& counters = report.switches.counters;
  for (const Phase& phase : phases_) {
    for (SwitchCounter blank : blanks) {
      blank.phase = phase.name;
      counters.push_back(measure(telemetry_->series.at(blank.series), phase.windows, blank));
    }
  }
  report.notes.insert(report.notes.end(), telemetry_->notes.begin(), telemetry_->notes.end());
  if (std::ranges::none_of(counters, [](const SwitchCounter& counter) {
        return counter.coverage > 0 || counter.samples > 0;
      })) {
    report.warnings.push_back(
        describe_miss(*telemetry_, {run.front().start_ns, run.back().end_ns}));
    return;
  }
  add_sampling_caveats(report);
}

}  // namespace fabscope
