#include "plugin/profiler/tasks.h"

#include <fmt/format.h>

#include <algorithm>

#include "plugin/host_program.h"
#include "plugin/profiler/handle.h"
#include "plugin/profiler/words.h"

namespace fabscope::plugin {
namespace {

using spool::Attribution;

/// Gives all that is launched together one number to be sampled by, since they share their time.
struct LaunchNumber {
  std::int64_t of(std::int64_t current, std::int64_t if_new) {
    if (std::exchange(launch, current) != current || current == spool::unknown) number = if_new;
    return number;
  }

  std::int64_t launch = spool::unknown;
  std::int64_t number = spool::unknown;
};

struct Communicator {
  std::uint64_t id;
  int hosts;
  int ranks;
  int member;
  spool::Name name;
  /// How many messages there have been, to and from each member.
  std::vector<std::array<std::atomic<std::int64_t>, 2>> messages;
  LaunchNumber of_calls{};
  std::atomic<bool> last_call_was_captured{false};
  std::atomic<bool> has_lost_count{false};  ///< See `has_stale_kernel_times`.
  std::atomic<bool> skips_graphs{false};
  /// Of the latest task, once a graph has been replayed.
  std::atomic<std::int64_t> latest_operation{spool::unknown};
};

struct Communicators {
  std::mutex mutex;
  std::map<void*, Communicator> by_context;
  std::uint16_t made = 0;
  std::ptrdiff_t max_gpus = 1;  ///< Members of one communicator in this process.
};

Communicators& communicators() {
  static auto* const all = new Communicators;
  return *all;
}

/// Tasks are raised in the communicator's own process, and not while it is being destroyed.
Communicator* find_communicator(void* context) {
  const std::scoped_lock lock{communicators().mutex};
  const auto found = communicators().by_context.find(context);
  return found == communicators().by_context.end() ? nullptr : &found->second;
}

/// What an API call's handle holds. NCCL gives it as the parent of the call's tasks.
struct Call {
  enum Kind : std::uint64_t { none, skipped, in_phase, in_graph, declared, declared_and_captured };

  /// What the calling thread is enqueueing. A captured call's replays run in no known phase.
  static Call now(const Journal& journal, bool captured) {
    if (Journal::declared() != spool::unknown) {
      return {captured ? declared_and_captured : declared, Journal::declared()};
    }
    return captured ? Call{in_graph, spool::unknown} : Call{in_phase, journal.phase()};
  }

  static Call from(EventHandle handle) {
    if (handle.kind() != EventHandle::call) return {none, spool::unknown};
    return {static_cast<Kind>(handle.value() & 7),
            static_cast<std::int64_t>(handle.value() >> 3) - 1};
  }
  [[nodiscard]] void* handle() const {
    return EventHandle{EventHandle::call, static_cast<std::uint64_t>(value + 1) << 3 | kind}
        .pointer();
  }

  Kind kind;
  std::int64_t value;  ///< The phase, or the operation that has been recorded for it.
};

std::atomic<std::int64_t> groups_started{0};
/// NCCL raises a group's tasks straight after it, on the same thread.
thread_local std::int64_t current_group = spool::unknown;
std::atomic<std::int64_t> group_calls_started{0};
/// The calls between ncclGroupStart and ncclGroupEnd, or a call on its own.
thread_local std::int64_t current_group_call = spool::unknown;

/// One in `period`, spread so that no loop of a job keeps step with it.
bool is_sampled(std::int64_t number, std::uint64_t period) {
  std::uint64_t bits = static_cast<std::uint64_t>(number) * 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ bits >> 32) * 0xD6E8'FEB8'6659'FD93;
  return (bits >> 32) % period == 0;
}

/// `event` is a call or a task.
template <typename Event>
std::int64_t add_operation(Recording& active, const Communicator& communicator, const Event& event,
                           int peer, std::int64_t phase) {
  const Function function = function_called(active.recorder, event.function);
  const Datatype type = datatype_called(active.recorder, event.datatype);
  const std::int64_t size = static_cast<std::int64_t>(event.count) * type.bytes *
                            (function.counts_one_share ? communicator.ranks : 1);
  return active.journal.add(spool::Operation{
      .size_bytes = type.bytes ? size : spool::unknown,
      .phase = static_cast<std::int32_t>(phase),
      .ranks = communicator.ranks,
      .peer = peer,
      .kind = function.name,
      .group = communicator.name,
      .datatype = function.is_untyped ? name_of(active.recorder, "bytes") : type.name});
}

/// NCCL finds a task's kernel times by counting the communicator's work. Before 2.32 it counts a
/// task as a replay if the communicator's latest call was captured, whatever the task's own was.
/// Once the two have differed, the count stays wrong.
bool has_stale_kernel_times(Communicator& communicator, Call call) {
  if (call.kind != Call::none && nccl_version() < 23200 &&
      (call.kind == Call::in_graph) != communicator.last_call_was_captured) {
    communicator.has_lost_count = true;
  }
  return communicator.has_lost_count;
}

/// Sealing takes the earliest start of an operation's records, so this one leaves it untimed.
void drop_kernel_times(Recording& active, std::int64_t operation) {
  active.journal.add(operation, spool::Kernel{spool::unknown, spool::unknown, spool::unknown, 0});
}

/// A graph that stays within a host needs no host callback but for kernel times, and says nothing
/// of the fabric. The mask is the whole process's, so this holds only if all of its calls do.
void spare_graphs(Recording& active) {
  if (active.settings.kernel_times != RecordSettings::KernelTimes::unless_graphs_stay_on_hosts ||
      active.settings.is_emulated)
    return;
  const std::scoped_lock lock{communicators().mutex};
  auto& all = communicators().by_context;
  if (std::ranges::any_of(all, [](const auto& entry) { return entry.second.hosts != 1; })) return;
  std::atomic_ref{*active.event_mask.load()}.fetch_and(~abi::event::kernel_channel);
  for (auto& entry : all) entry.second.skips_graphs = entry.second.has_lost_count = true;
  active.recorder.attribute("graphs", "unseen");
}

/// With graphs, a thread of CUDA's raises a task and counts it a little later. A call of the other
/// kind can fall between the two, and then even that task is miscounted.
void note_call(Recording& active, Communicator& communicator, bool is_captured) {
  if (communicator.last_call_was_captured.exchange(is_captured) == is_captured) return;
  if (is_captured && !communicator.skips_graphs) spare_graphs(active);
  const std::int64_t latest = communicator.latest_operation;
  if (latest == spool::unknown || nccl_version() >= 23200 || !active.times_kernels()) return;
  communicator.has_lost_count = true;
  drop_kernel_times(active, latest);
}

/// `task` lacks only what the communicator knows. `number` decides whether it is sampled.
template <typename Event>
void* record(Recording& active, Communicator& communicator, void* parent, const Event& event,
             int peer, spool::Task task, std::int64_t number) {
  const Call given = Call::from(EventHandle{parent});
  const bool is_stale = active.times_kernels() && has_stale_kernel_times(communicator, given);
  Call call = given;
  if (call.kind == Call::none) {
    // Before v5 there are no API events, and a task may be raised later on a thread of CUDA's.
    call = Call::now(active.journal, !Journal::is_marking_thread());
  }
  const bool is_new = call.kind == Call::in_phase || call.kind == Call::in_graph;
  if (call.kind == Call::skipped || (given.kind == Call::in_graph && communicator.skips_graphs) ||
      (is_new && !is_sampled(number, active.settings.sample))) {
    return EventHandle{EventHandle::attribution, Attribution::skipped().bits()}.pointer();
  }
  std::int64_t operation = call.value;
  if (call.kind == Call::declared_and_captured) operation = active.journal.replay_of(call.value);
  if (is_new) operation = add_operation(active, communicator, event, peer, call.value);
  if (call.kind == Call::in_graph || communicator.latest_operation != spool::unknown)
    communicator.latest_operation = operation;
  // Asked again, for a call that came before `latest_operation` was set.
  if (is_stale || (active.times_kernels() && has_stale_kernel_times(communicator, given)))
    drop_kernel_times(active, operation);
  task.method.communicator = communicator.id;
  task.batch = current_group;
  task.member = communicator.member;
  task.channels = event.channels;
  active.journal.add(operation, task);
  return EventHandle{EventHandle::attribution, active.journal.attribution(operation).bits()}
      .pointer();
}

}  // namespace

void* open_communicator(Recording& active, std::uint64_t id, const char* name, int hosts, int ranks,
                        int rank) {
  const spool::Name label = active.recorder.name(name && *name ? name : fmt::format("{:016x}", id));
  Communicators& all = communicators();
  const std::scoped_lock lock{all.mutex};
  void* context = nullptr;
  while (!context || all.by_context.contains(context))
    context = ContextHandle{id, ++all.made}.pointer();
  all.by_context.try_emplace(context, id, hosts, ranks, rank, label,
                             decltype(Communicator::messages)(std::max(ranks, 0)));
  const auto gpus = std::ranges::count_if(all.by_context,
                                          [&](const auto& entry) { return entry.second.id == id; });
  if (gpus > all.max_gpus) active.recorder.attribute("gpus", fmt::to_string(all.max_gpus = gpus));
  return context;
}

bool close_communicator(void* context) {
  const std::scoped_lock lock{communicators().mutex};
  return communicators().by_context.erase(context) > 0 && communicators().by_context.empty();
}

void* start_group() {
  current_group = groups_started.fetch_add(1, std::memory_order_relaxed);
  return Call{Call::none, spool::unknown}.handle();
}

void* start_group_call() {
  current_group_call = group_calls_started.fetch_add(1, std::memory_order_relaxed);
  return Call{Call::none, spool::unknown}.handle();
}

/// A collective is recorded at its call, since one on symmetric memory or the copy engines, or a
/// merged broadcast, never gets a task.
void* start_call(Recording& active, void* context, const abi::CollectiveCallEvent& event) {
  const Call call = Call::now(active.journal, event.captured);
  Communicator* communicator = find_communicator(context);
  if (!communicator) return call.handle();
  note_call(active, *communicator, event.captured);
  if (call.kind != Call::in_phase || active.settings.is_emulated) return call.handle();
  LaunchNumber& launch = communicator->of_calls;
  if (!is_sampled(launch.of(current_group_call, launch.number + 1), active.settings.sample)) {
    return Call{Call::skipped, spool::unknown}.handle();
  }
  const std::int64_t operation =
      add_operation(active, *communicator, event, event.root, call.value);
  active.journal.add(operation, spool::Task{.method = {communicator->id, spool::unknown},
                                            .batch = spool::unknown,
                                            .member = communicator->member,
                                            .channels = spool::unknown});
  return Call{Call::declared, operation}.handle();
}

void* start_call(Recording& active, void* context, const abi::PointToPointCallEvent& event) {
  if (Communicator* communicator = find_communicator(context)) {
    note_call(active, *communicator, event.captured);
  }
  return Call::now(active.journal, event.captured).handle();
}

void* start_task(Recording& active, void* context, void* parent, const abi::CollectiveEvent& task) {
  Communicator* communicator = find_communicator(context);
  if (!communicator) return Call{Call::none, spool::unknown}.handle();
  const auto sequence = static_cast<std::int64_t>(task.sequence);
  const spool::Method method{0, sequence, name_of(active.recorder, task.algorithm),
                             name_of(active.recorder, task.protocol)};
  // By its launch's first sequence number, so that all ranks sample the same ones.
  thread_local LaunchNumber launch;
  return record(active, *communicator, parent, task, task.root, {method},
                launch.of(current_group, sequence));
}

void* start_task(Recording& active, void* context, void* parent,
                 const abi::PointToPointEvent& task) {
  Communicator* communicator = find_communicator(context);
  if (!communicator) return Call{Call::none, spool::unknown}.handle();
  spool::Method method{0, spool::unknown};
  // An operation of the emulator holds several messages, so it has no one number.
  if (task.peer >= 0 && task.peer < communicator->ranks && !active.settings.is_emulated) {
    method.sequence =
        communicator
            ->messages[task.peer][function_called(active.recorder, task.function).is_send]++;
  }
  // Sealing must know of the first message to the rank itself, and number 0 is always sampled.
  const bool is_first_to_itself = task.peer == communicator->member && method.sequence == 0;
  return record(active, *communicator, parent, task, task.peer, {method},
                is_first_to_itself ? 0 : current_group);
}

}  // namespace fabscope::plugin
