// NCCL's profiler ABI. Event handles are integers and nothing is kept per event: with PXN both the
// parent and the context come from another process, and some events are never stopped.
#include <fmt/format.h>

#include <bit>
#include <cctype>

#include "plugin/abi/profiler.h"
#include "plugin/attribution.h"
#include "plugin/error.h"
#include "plugin/process.h"

namespace fabscope::plugin {
namespace {

using spool::Attribution;

struct Communicator {
  std::uint64_t id;
  int ranks;
  spool::Name name;
};

/// The handle of an API call's event, which NCCL gives as the parent of its tasks' events. The top
/// bits say what the rest holds.
class Call {
 public:
  enum Kind : std::uint64_t { none, in_phase, declared, declared_and_captured };

  Call(Kind kind, std::int64_t value)
      : bits_{(kind << shift) | static_cast<std::uint64_t>(value + 1)} {}
  explicit Call(void* handle) : bits_{std::bit_cast<std::uint64_t>(handle)} {}

  /// What the calling thread is enqueueing. A captured call's replays run in no known phase.
  static Call now(const Journal& journal, bool captured) {
    if (Journal::declared() != spool::unknown) {
      return {captured ? declared_and_captured : declared, Journal::declared()};
    }
    return {in_phase, captured ? spool::unknown : journal.phase()};
  }

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bits_ >> shift); }
  /// The phase, or the emulator's operation.
  [[nodiscard]] std::int64_t value() const {
    return static_cast<std::int64_t>(bits_ & ((1ULL << shift) - 1)) - 1;
  }
  [[nodiscard]] void* handle() const { return std::bit_cast<void*>(bits_); }

 private:
  static constexpr int shift = 62;
  std::uint64_t bits_;
};

std::string lower_case(const char* text) {
  std::string lower = text ? text : "";
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter));
  return lower;
}

struct Datatype {
  std::string_view nccl_name, name;
  std::int64_t bytes;
};

Datatype datatype(const char* nccl_name) {
  constexpr std::array<Datatype, 11> types{{{"ncclInt8", "int8", 1},
                                            {"ncclInt32", "int32", 4},
                                            {"ncclUint32", "uint32", 4},
                                            {"ncclInt64", "int64", 8},
                                            {"ncclUint64", "uint64", 8},
                                            {"ncclFloat16", "half", 2},
                                            {"ncclFloat32", "float", 4},
                                            {"ncclFloat64", "double", 8},
                                            {"ncclBfloat16", "bfloat16", 2},
                                            {"ncclFloat8e4m3", "f8e4m3", 1},
                                            {"ncclFloat8e5m2", "f8e5m2", 1}}};
  const std::string_view wanted = nccl_name ? nccl_name : "";
  for (const Datatype& type : types) {
    if (type.nccl_name == wanted) return type;
  }
  // NCCL has no name for uint8, and calls it "Unknown".
  return wanted == "Unknown" || wanted == "ncclUint8" ? Datatype{wanted, "uint8", 1}
                                                      : Datatype{wanted, "", 0};
}

/// The operation of a collective's or a send's or receive's event: the emulator's, or a new one.
template <typename Task>
std::int64_t operation_of(Recording& active, Call call, const Communicator& communicator,
                          const Task& task, int peer) {
  if (call.kind() == Call::declared) return call.value();
  if (call.kind() == Call::declared_and_captured) return active.journal.replay_of(call.value());

  const std::string kind = lower_case(task.function);
  const Datatype type = datatype(task.datatype);
  const bool counts_one_share = kind == "allgather" || kind == "reducescatter";
  const std::int64_t size = static_cast<std::int64_t>(task.count) * type.bytes *
                            (counts_one_share ? communicator.ranks : 1);
  return active.journal.add(spool::Operation{.enqueued_ns = 0,
                                             .size_bytes = type.bytes ? size : spool::unknown,
                                             .phase = static_cast<std::int32_t>(call.value()),
                                             .ranks = communicator.ranks,
                                             .peer = peer,
                                             .kind = active.recorder.name(kind),
                                             .group = communicator.name,
                                             .datatype = active.recorder.name(type.name),
                                             .reduction = 0,
                                             .stream = 0});
}

template <typename Event>
void* start_task(Recording& active, const Communicator& communicator, const Event& event) {
  Call call{event.parent};
  if (call.kind() == Call::none) call = Call::now(active.journal, false);  // v4 has no API events.

  std::int64_t operation = 0;
  spool::Method method{communicator.id, spool::unknown, 0, 0};
  if (event.type == abi::event::collective) {
    const abi::CollectiveEvent& task = event.collective;
    operation = operation_of(active, call, communicator, task, task.root);
    method.sequence = static_cast<std::int64_t>(task.sequence);
    method.algorithm = active.recorder.name(task.algorithm ? task.algorithm : "");
    method.protocol = active.recorder.name(task.protocol ? task.protocol : "");
  } else {
    const abi::PointToPointEvent& task = event.point_to_point;
    operation = operation_of(active, call, communicator, task, task.peer);
  }
  active.journal.add(operation, method);
  return std::bit_cast<void*>(active.journal.attribution(operation).bits());
}

template <typename Event>
void* start(Recording& active, void* context, const Event& event) {
  const Attribution parent{std::bit_cast<std::uint64_t>(event.parent)};
  switch (static_cast<std::uint64_t>(event.type)) {
    case abi::event::net_plugin:
      if (event.net_plugin.id == net_event_id) {
        *static_cast<Attribution*>(event.net_plugin.data) = parent;
      }
      return nullptr;
    case abi::event::proxy_step: return event.parent;
    case abi::event::proxy_operation:
      return std::bit_cast<void*>(parent.on_channel(event.proxy_operation.channel).bits());
    case abi::event::collective_call:
      return Call::now(active.journal, event.collective_call.captured).handle();
    case abi::event::point_to_point_call:
      return Call::now(active.journal, event.point_to_point_call.captured).handle();
    case abi::event::collective:
    case abi::event::point_to_point:
      // These two are raised in the communicator's own process, so the context is ours.
      return context ? start_task(active, *static_cast<Communicator*>(context), event) : nullptr;
    default: return nullptr;
  }
}

template <typename Event>
abi::Result start_event(void* context, void** handle, Event* event) noexcept {
  *handle = nullptr;
  Recording* active = recording();
  if (!active) return abi::Result::success;
  return guarded("startEvent", [&] { *handle = start(*active, context, *event); });
}

abi::Result init(void** context, std::uint64_t id, int* mask, const char* name, int /*hosts*/,
                 int ranks, int /*rank*/, abi::Logger logger) noexcept {
  set_logger(logger);
  start_recording_if_asked();
  *context = nullptr;
  *mask = 0;
  Recording* active = recording();
  if (!active) return abi::Result::success;
  return guarded("profiler init", [&] {
    const std::string label = name && *name ? name : fmt::format("{:016x}", id);
    *context = new Communicator{id, ranks, active->recorder.name(label)};
    // NCCL adds the ancestors of these, the API events among them.
    *mask = abi::event::collective | abi::event::point_to_point | abi::event::proxy_operation |
            abi::event::proxy_step | abi::event::net_plugin;
    enable_attribution();
  });
}

abi::Result init_v4(void** context, int* mask, const char* name, std::uint64_t id, int hosts,
                    int ranks, int rank, abi::Logger logger) noexcept {
  return init(context, id, mask, name, hosts, ranks, rank, logger);
}

abi::Result stop_event(void* /*event*/) noexcept { return abi::Result::success; }

abi::Result record_state(void* /*event*/, int /*state*/, void* /*arguments*/) noexcept {
  return abi::Result::success;
}

abi::Result finalize(void* context) noexcept {
  delete static_cast<Communicator*>(context);
  return abi::Result::success;
}

template <typename Event>
constexpr abi::EventCalls<Event> event_calls{start_event<Event>, stop_event, record_state,
                                             finalize};

}  // namespace

extern "C" {
abi::ProfilerV4 ncclProfiler_v4{"fabscope", init_v4, event_calls<abi::EventV4>};
abi::ProfilerV5 ncclProfiler_v5{"fabscope", init, event_calls<abi::EventV5>};
abi::ProfilerV5 ncclProfiler_v6{"fabscope", init, event_calls<abi::EventV5>};
}

}  // namespace fabscope::plugin
