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

void start(const RecordSettings& settings) {
  rank = settings.rank;
  if (settings.folder.empty()) return;
  current = new Recording{settings};
  if (opened) current.load()->describe(*opened);
  // A child shares the rings' pages but has no drain, so it must leave them alone.
  pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
}

void finish_at_exit() {
  guarded("exit", [] {
    if (Recording* active = current.exchange(nullptr)) active->finish(true);
  });
}

}  // namespace

Recording::Recording(const RecordSettings& settings)
    : recorder{settings},
      journal{recorder, settings.rank},
      sampler{recorder, std::chrono::milliseconds{settings.counter_interval_ms}} {
  recorder.attribute("rank", fmt::to_string(settings.rank));
  recorder.attribute("require", settings.require);
  std::error_code unknown;
  recorder.attribute("network_namespace",
                     std::filesystem::read_symlink("/proc/thread-self/ns/net", unknown).string());
  recorder.attribute("ranks", fmt::to_string(settings.ranks));
}

void Recording::describe(const Transport& transport) {
  recorder.attribute("transport", transport.name());
  for (const auto& [key, value] : transport.attributes()) recorder.attribute(key, value);
  int index = 0;
  for (const Device& device : transport.devices()) {
    recorder.device(index++,
                    {.name = recorder.name(device.name),
                     .pci_path = recorder.name(device.pci_path),
                     .driver = recorder.name(device.driver),
                     .firmware = recorder.name(device.firmware),
                     .port = device.port,
                     .mtu = device.mtu,
                     .line_rate_bits_per_s = device.line_rate_bits_per_s.value_or(spool::unknown),
                     .model = recorder.name(device.model),
                     .link = recorder.name(device.link),
                     .bonded_ports = device.bonded_ports,
                     .clock_ticks_per_s = device.clock ? device.clock->ticks_per_s : 0,
                     .clock_mask = device.clock ? device.clock->mask : 0});
  }
}

void Recording::finish(bool complete) {
  guarded("sample", [&] { sampler.stop(); });
  recorder.finish(complete);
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
    if (current) current.load()->describe(*opened);
  }
  return *opened;
}

}  // namespace fabscope::plugin
