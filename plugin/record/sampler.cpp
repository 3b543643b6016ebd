#include "plugin/record/sampler.h"

#include <algorithm>
#include <thread>

#include "plugin/os/clock.h"

namespace fabscope::plugin {
namespace {

using namespace std::chrono_literals;

/// A change of 1 ppm in the clocks' drift, midway between two readings, is then 25 ns.
constexpr std::chrono::nanoseconds clock_interval = 100ms;
constexpr int clock_tries = 8;

}  // namespace

Sampler::Sampler(Recorder& recorder, std::chrono::milliseconds counter_interval)
    : recorder_{recorder}, counter_interval_{counter_interval} {}

void Sampler::watch(int index, const Device& device) {
  const std::scoped_lock lock{mutex_};
  if (stopped_ || std::ranges::count(watched_, index, &Watched::index) > 0) return;
  Watched& watched = watched_.emplace_back(Watched{index, device});
  if (counter_interval_ > 0ns) watched.reader.emplace(device.counters);
  record_clock(watched);
  record_counters(watched, false);
  if (thread_) return;
  const auto period = watched.reader ? std::min(counter_interval_, clock_interval) : clock_interval;
  thread_.emplace("fabscope sample", period, [this, period] {
    sample(Occasion::periodic);
    return period;
  });
}

void Sampler::visit_counters(const std::function<void(const char*, std::uint64_t)>& visit) {
  const std::scoped_lock lock{mutex_};
  for (const Watched& watched : watched_) {
    for (const auto& [name, value] : watched.known) visit(name.c_str(), value);
  }
}

void Sampler::sample_at_barrier() {
  std::unique_lock lock{mutex_};
  std::chrono::milliseconds refresh{0};
  for (const Watched& watched : watched_) {
    if (watched.reader) refresh = std::max(refresh, watched.reader->refresh_interval());
  }
  lock.unlock();
  if (refresh > 0ms) {
    std::this_thread::sleep_for(refresh + refresh / 10);
    recorder_.attribute("counters_settled", "1");
  }
  sample(Occasion::barrier);
}

void Sampler::stop() {
  std::unique_lock lock{mutex_};
  if (std::exchange(stopped_, true)) return;
  lock.unlock();
  thread_.reset();
  sample(Occasion::end);
}

void Sampler::sample(Occasion occasion) {
  const std::scoped_lock lock{mutex_};
  for (Watched& watched : watched_) {
    record_clock(watched);
    if (occasion == Occasion::periodic && monotonic_ns() < watched.next_counters_ns) continue;
    record_counters(watched, occasion == Occasion::barrier);
  }
  if (occasion == Occasion::periodic && counter_interval_ > 0ns) gauges_.sample();
}

void Sampler::record_clock(const Watched& watched) {
  const std::optional<DeviceClock>& clock = watched.device.clock;
  if (!clock) return;
  const auto reading = read_against_ours(clock_tries, clock->read);
  if (!reading.value) return;
  recorder_.device_clock(watched.index,
                         {reading.local_ns, *reading.value & clock->mask, reading.error_ns});
}

void Sampler::record_counters(Watched& watched, bool at_barrier) {
  if (!watched.reader) return;
  const std::vector<std::string>& names = watched.reader->names();
  const auto reading = read_against_ours(1, [&] { return watched.reader->read(); });
  watched.next_counters_ns = reading.local_ns + counter_interval_.count();

  const bool is_first = watched.last.empty();
  // The segments before this one may go.
  const bool opens_segment = watched.segment != recorder_.segment();
  watched.segment = recorder_.segment();
  std::vector<spool::CounterValue> changed;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::uint64_t value = reading.value[i].value_or(spool::unreadable);
    if (reading.value[i]) watched.known[names[i]] = value;
    if (is_first) watched.last.push_back({recorder_.name(names[i])});
    // The first counter is always written, to show that there was a reading.
    if (std::exchange(watched.last[i].value, value) != value || is_first || opens_segment ||
        i == 0) {
      changed.push_back(watched.last[i]);
    }
  }
  const std::chrono::nanoseconds refresh = watched.reader->refresh_interval();
  recorder_.counters(watched.index, {reading.local_ns, refresh.count(), at_barrier}, changed);
}

}  // namespace fabscope::plugin
