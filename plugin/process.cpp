#include "plugin/process.h"

#include <fmt/format.h>
#include <pthread.h>

#include <cstdlib>

#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/host_program.h"
#include "plugin/transport/choice.h"
#include "plugin/transport/sysfs_ports.h"

namespace fabscope::plugin {
namespace {

std::mutex start_mutex;
std::atomic<bool> start_attempted{false};
std::atomic<bool> is_forked{false};
std::atomic<bool> wrapped{false};
std::atomic<bool> net_in_use{false};
std::atomic<Recording*> current{nullptr};
Transport* opened = nullptr;

/// A child shares the rings' pages but has no drain, so it must leave them alone.
void leave_to_the_parent() {
  if (Recording* parents = current.exchange(nullptr)) parents->recorder.abandon();
  is_forked = true;
  start_attempted = false;
  start_mutex.unlock();
}

void start(RecordSettings settings) {
  if (settings.folder.empty()) return;
  if (!settings.is_emulated)
    settings.folder = choose_attempt(settings.folder, settings.rank, settings.ranks);
  current = new Recording{settings};
  if (opened) current.load()->describe(*opened);
  if (is_forked) return;  // It has the handlers already.
  pthread_atfork([] { start_mutex.lock(); }, [] { start_mutex.unlock(); }, leave_to_the_parent);
  if (settings.is_emulated) return;
  std::atexit([] {
    guarded("exit", [] {
      if (Recording* active = current.exchange(nullptr)) active->finish(true);
    });
  });
}

}  // namespace

Recording::Recording(const RecordSettings& settings)
    : settings{settings},
      recorder{settings},
      journal{recorder, settings.rank},
      sampler{recorder, std::chrono::milliseconds{settings.counter_interval_ms}} {
  recorder.attribute("rank", fmt::to_string(settings.rank));
  recorder.attribute("ranks", fmt::to_string(settings.ranks));
  recorder.attribute("require", settings.require);
  if (!settings.transfers) recorder.attribute("record", "operations");
  if (settings.sample > 1 && !settings.is_emulated) {
    recorder.attribute("sample", fmt::to_string(settings.sample));
  }
  std::error_code unknown;
  recorder.attribute("network_namespace",
                     std::filesystem::read_symlink("/proc/thread-self/ns/net", unknown).string());
}

void Recording::describe(const Transport& transport) {
  recorder.attribute("transport", transport.name());
  recorder.attribute("fabric_ports", transport.ports().rails_text());
  recorder.attribute("ports_left_out", transport.ports().left_out_text());
  for (const auto& [key, value] : transport.attributes()) recorder.attribute(key, value);
  for (int index = 0; const Device& device : transport.devices()) describe(index++, device);
}

void Recording::describe(int index, const Device& device) {
  recorder.device(index,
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

Roll& Recording::roll(int guess) {
  std::call_once(claimed_, [&] {
    // A second process with a launcher's rank must not take another one's.
    const int second_choice = settings.rank == spool::unknown ? guess : spool::unknown;
    roll_.emplace(recorder.folder().parent_path().parent_path(),
                  std::initializer_list<int>{settings.rank, second_choice}, settings.ranks);
    if (settings.is_emulated) return;
    journal.set_rank(roll_->rank());
    recorder.attribute("rank", fmt::to_string(roll_->rank()));
  });
  return *roll_;
}

int Recording::rank(int guess) { return settings.is_emulated ? settings.rank : roll(guess).rank(); }

void Recording::list(const spool::RollEntry& entry) { roll(spool::unknown).add(entry); }

void Recording::join(std::uint64_t short_id, int member) {
  rank(member);
  // NCCL has chosen its net by now.
  std::call_once(chose_transport_, [&] {
    if (!net_in_use) go_native();
  });
  if (records_steps) list({short_id, member});
  if (!settings.is_emulated) recorder.attribute("at_rest", "0");
}

void Recording::go_native() {
  records_steps = true;
  recorder.attribute("transport", "native");
  if (const std::string asked = Environment{}.text("FABSCOPE_TRANSPORT", "native");
      asked != "native") {
    recorder.attribute("transport_fallback",
                       fmt::format("transport {} was asked for, but did not start. Run with "
                                   "NCCL_DEBUG=WARN to see why.",
                                   asked));
  }
  // NCCL does not say which NIC it uses, so one row stands for all of them.
  describe(0, {.name = "native", .port = spool::unknown, .mtu = spool::unknown});
  if (settings.local_rank > 0) return;
  watched_ports_ = active_rdma_ports(settings.rdma_ports);
  for (int index = 1; const Device& port : watched_ports_) {
    describe(index, port);
    sampler.watch(index++, port);
  }
}

void Recording::rest() {
  if (settings.is_emulated) return;
  recorder.attribute("unseen", unseen_libraries());
  recorder.attribute("at_rest", "1");
}

void Recording::finish(bool complete) {
  guarded("finish", [&] {
    sampler.stop();
    if (settings.is_emulated) return;
    rank();
    recorder.attribute("unseen", unseen_libraries());
  });
  recorder.finish(complete);
}

Recording* recording() noexcept { return current.load(std::memory_order_acquire); }

void start_recording(const RecordSettings& settings) {
  const std::scoped_lock lock{start_mutex};
  if (current) throw Error{abi::Result::invalid_usage, "this process is already being recorded"};
  start_attempted = true;
  start(settings);
}

void start_recording_if_asked(Starter starter) noexcept {
  if (start_attempted || wrapped || (is_forked && starter != Starter::nccl)) return;
  guarded("start", [] {
    const std::scoped_lock lock{start_mutex};
    if (start_attempted) return;
    try {
      start(RecordSettings::from_environment());
    } catch (const std::exception& error) {
      warn_aloud("start", fmt::format("{} The job goes on, unrecorded.", error.what()).c_str());
    }
    start_attempted = true;
  });
}

void be_wrapped() noexcept { wrapped = true; }

bool is_wrapped() noexcept { return wrapped; }

int world_rank() {
  Recording* active = recording();
  return active ? active->rank() : spool::unknown;
}

Transport& transport() {
  const std::scoped_lock lock{start_mutex};
  if (!opened) {
    TransportSettings settings = TransportSettings::from_environment();
    if (wrapped) settings.transport = "auto";
    opened = open_transport(settings).release();
    if (current) current.load()->describe(*opened);
  }
  return *opened;
}

void note_net_in_use() noexcept { net_in_use = true; }

}  // namespace fabscope::plugin
