// The plugin's own exports: phase marks for any program, and the emulator's table.
#include <algorithm>
#include <utility>

#include "plugin/driver_api.h"
#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/include/fabscope.h"
#include "plugin/process.h"
#include "plugin/transport/choice.h"
#include "plugin/transport/clock_link.h"
#include "plugin/transport/interfaces.h"
#include "plugin/wrap/wrap.h"

namespace fabscope::plugin {
namespace {

template <typename Body>
void if_recording(Body&& body) noexcept {
  if (Recording* active = recording()) guarded("record", [&] { body(*active); });
}

template <typename Body>
const char* message_on_failure(Body&& body) noexcept {
  thread_local std::array<char, 1024> message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(message.data(), message.size(), "%s", error.what());
    return message.data();
  }
}

const char* start(const char* folder, int rank, int ranks) {
  return message_on_failure([&] {
    RecordSettings settings = RecordSettings::from_environment();
    settings.folder = folder;
    settings.rank = rank;
    settings.ranks = ranks;
    settings.is_emulated = true;
    start_recording(settings);
  });
}

const char* open_transport(const char** name) {
  return message_on_failure([&] {
    const std::string chosen = Environment{}.text("FABSCOPE_TRANSPORT");
    if (chosen == "native" || (chosen == "wrap" && wrapped_net().library)) {
      *name = chosen == "wrap" ? "wrap" : "native";
    } else {
      *name = transport().name();
    }
  });
}

const char* ports() {
  static std::string text;
  guarded("ports", [] {
    const PortChoice& choice = transport().ports();
    text = choice.rails_text();
    if (!choice.left_out.empty()) text += "; left out: " + choice.left_out_text();
  });
  return text.c_str();
}

const char* finish(bool complete) {
  const char* folder = nullptr;
  if_recording([&](Recording& active) {
    active.finish(complete);
    folder = active.recorder.folder().c_str();
  });
  return folder;
}

void attribute(const char* key, const char* value) {
  if_recording([&](Recording& active) { active.recorder.attribute(key, value); });
}

void clock(const spool::Clock* alignment) {
  if_recording([&](Recording& active) { active.recorder.clock(*alignment); });
}

void sample() {
  if_recording([](Recording& active) { active.sampler.sample_at_barrier(); });
}

void counters(void* context, void (*visit)(void*, const char*, std::uint64_t)) {
  if_recording([&](Recording& active) {
    active.sampler.visit_counters(
        [&](const char* name, std::uint64_t value) { visit(context, name, value); });
  });
}

const char* setup_address(sockaddr_in6* address) {
  return message_on_failure(
      [&] { *address = plugin::setup_address(TransportSettings::from_environment()).v6; });
}

spool::Name name(const char* text) {
  spool::Name known = 0;
  if_recording([&](Recording& active) { known = active.recorder.name(text); });
  return known;
}

void begin_phase(spool::Name name, std::int64_t iteration, spool::PhaseKind kind,
                 std::int32_t section) {
  if_recording(
      [&](Recording& active) { active.journal.begin_phase(name, iteration, kind, section); });
}

std::int64_t begin_operation(const spool::Operation* operation, const spool::Load* load) {
  if_recording([&](Recording& active) {
    spool::Operation in_phase = *operation;
    in_phase.phase = active.journal.phase();
    Journal::declared() = active.journal.add(in_phase);
    active.journal.add(Journal::declared(), *load);
  });
  return Journal::declared();
}

void end_operation() { Journal::declared() = spool::unknown; }

void outcome(const spool::Outcome* outcome) {
  if_recording([&](Recording& active) { active.journal.add(*outcome); });
}

void replay(std::int64_t captured, std::int64_t operation) {
  if_recording([&](Recording& active) { active.journal.set_replay(captured, operation); });
}

void mark(const spool::Mark* mark) {
  if_recording([&](Recording& active) { active.journal.add(*mark); });
}

/// With a transport of their own, so that they also serve a job on another plugin.
struct OpenClockLinks {
  std::unique_ptr<Transport> transport;
  std::deque<ClockLink> links{};
};
OpenClockLinks* clock_links = nullptr;

bool open_clock_links() noexcept {
  message_on_failure([] {
    TransportSettings settings = TransportSettings::from_environment();
    if (settings.transport == "tcp" || !settings.timestamps) return;
    settings.transport = "verbs";
    settings.verbs.queue_pairs = 1;
    std::unique_ptr<Transport> own = plugin::open_transport(settings);
    const auto has_clock = [](const Device& device) { return device.clock.has_value(); };
    if (std::ranges::all_of(own->devices(), has_clock))
      clock_links = new OpenClockLinks{std::move(own)};
  });
  return clock_links != nullptr;
}

const char* listen_for_clock(int rail, Handle* handle) {
  return message_on_failure([&] {
    Transport& own = *clock_links->transport;
    clock_links->links.emplace_back(own, rail % std::ssize(own.devices()), world_rank(), *handle);
  });
}

const char* dial_clock(int link, const Handle* handle) {
  return message_on_failure([&] { clock_links->links.at(link).dial(*handle); });
}

const char* poll_clock(int link, spool::Clock* reading) {
  return message_on_failure(
      [&] { *reading = clock_links->links.at(link).poll().value_or(*reading); });
}

void close_clock_links() noexcept { delete std::exchange(clock_links, nullptr); }

constexpr ClockLinkApi clock_link_api{open_clock_links, listen_for_clock, dial_clock, poll_clock,
                                      close_clock_links};

}  // namespace

extern "C" const DriverApi fabscope_driver_api{.version = FABSCOPE_VERSION,
                                               .be_wrapped = be_wrapped,
                                               .start = start,
                                               .open_transport = open_transport,
                                               .ports = ports,
                                               .finish = finish,
                                               .attribute = attribute,
                                               .clock = clock,
                                               .sample = sample,
                                               .counters = counters,
                                               .setup_address = setup_address,
                                               .name = name,
                                               .begin_phase = begin_phase,
                                               .end_phase = fabscope_phase_end,
                                               .begin_operation = begin_operation,
                                               .end_operation = end_operation,
                                               .outcome = outcome,
                                               .replay = replay,
                                               .mark = mark,
                                               .clock_links = clock_link_api};

}  // namespace fabscope::plugin

void fabscope_phase_begin(const char* name, long long iteration) {
  namespace plugin = fabscope::plugin;
  plugin::start_recording_if_asked(plugin::Starter::phase_mark);
  plugin::begin_phase(plugin::name(name ? name : ""), iteration,
                      fabscope::spool::PhaseKind::measured, fabscope::spool::unknown);
}

void fabscope_phase_end() {
  namespace plugin = fabscope::plugin;
  plugin::if_recording([](plugin::Recording& active) { active.journal.end_phase(); });
}
