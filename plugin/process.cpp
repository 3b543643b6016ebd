#include "plugin/process.h"

#include <fmt/format.h>
#include <pthread.h>

#include <cstdlib>

#include "plugin/error.h"
#include "plugin/transport/choice.h"

namespace fabscope::plugin {
namespace {

std::mutex start_mutex;
bool start_attempted = false;
std::atomic<Recording*> current{nullptr};
Transport* opened = nullptr;
std::atomic<int> rank{spool::unknown};

void describe(const Transport& transport, Recorder& recorder) {
  recorder.attribute("transport", transport.name());
  recorder.attribute("timestamp_source", "software");
  for (const auto& [key, value] : transport.attributes()) recorder.attribute(key, value);
  int index = 0;
  for (const Device& device : transport.devices()) {
    recorder.device(index++,
                    {recorder.name(device.name), recorder.name(device.pci_path),
                     recorder.name(device.driver), recorder.name(device.firmware), device.port,
                     device.mtu, device.line_rate_bits_per_s.value_or(spool::unknown)});
  }
}

void start(const RecordSettings& settings) {
  rank = settings.rank;
  if (settings.folder.empty()) return;
  current = new Recording{settings};
  if (opened) describe(*opened, current.load()->recorder);
  // A child shares the rings' pages but has no drain, so it must leave them alone.
  pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
}

void finish_at_exit() {
  guarded("exit", [] {
    if (Recording* active = current.exchange(nullptr)) active->recorder.finish(true);
  });
}

}  // namespace

Recording::Recording(const RecordSettings& settings)
    : recorder{settings}, journal{recorder, settings.rank} {
  recorder.attribute("rank", fmt::to_string(settings.rank));
  recorder.attribute("ranks", fmt::to_string(settings.ranks));
}

Recording* recording() noexcept { return current.load(std::memory_order_acquire); }

void start_recording(const RecordSettings& settings) {
  const std::scoped_lock lock{start_mutex};
  if (current) throw Error{abi::Result::invalid_usage, "this process is already being recorded"};
  start_attempted = true;
  start(settings);
}

void start_recording_if_asked() noexcept {
  guarded("start", [] {
    const std::scoped_lock lock{start_mutex};
    if (std::exchange(start_attempted, true)) return;
    start(RecordSettings::from_environment());
    std::atexit(finish_at_exit);
  });
}

int world_rank() noexcept { return rank; }

Transport& transport() {
  const std::scoped_lock lock{start_mutex};
  if (!opened) {
    opened = open_transport(TransportSettings::from_environment()).release();
    if (current) describe(*opened, current.load()->recorder);
  }
  return *opened;
}

}  // namespace fabscope::plugin
