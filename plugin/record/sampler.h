#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "plugin/record/periodic_thread.h"
#include "plugin/record/process_gauges.h"
#include "plugin/record/recorder.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Records the clocks and the counters of the devices in use, and the process's gauges, on a thread
/// of its own. The data path stores a device's raw stamps; sealing converts them between these
/// readings of its clock.
class Sampler {
 public:
  /// An interval of zero reads no counters.
  Sampler(Recorder& recorder, std::chrono::milliseconds counter_interval);

  /// Starts on a device, unless it has already. `device` must outlive the sampler.
  void watch(int index, const Device& device);
  /// Reads everything now, when no rank has work under way. It first waits for drivers that renew
  /// their counters only now and then, so that the reading is exact.
  void sample_at_barrier();
  /// As each was when it could last be read, so that the rise of a sum is never one's whole value.
  void visit_counters(const std::function<void(const char* name, std::uint64_t value)>& visit);
  /// Reads a last time.
  void stop();

 private:
  enum class Occasion { periodic, barrier, end };

  struct Watched {
    int index;
    const Device& device;
    std::optional<CounterReader> reader{};
    std::vector<spool::CounterValue> last{};
    std::map<std::string, std::uint64_t> known{};
    std::int64_t next_counters_ns = 0;
    std::uint64_t segment = 0;
  };

  void sample(Occasion occasion);
  void record_clock(const Watched& watched);
  void record_counters(Watched& watched, bool at_barrier);

  Recorder& recorder_;
  const std::chrono::nanoseconds counter_interval_;
  std::mutex mutex_;
  std::list<Watched> watched_;
  ProcessGauges gauges_{recorder_};
  bool stopped_ = false;
  std::optional<PeriodicThread> thread_;
};

}  // namespace fabscope::plugin
