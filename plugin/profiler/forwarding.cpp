// NCCL keeps one handle for an event, so here it is the number of a link that holds both
// profilers' own. Only a task keeps ours, since that must still make sense in another process.

#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "plugin/attribution.h"
#include "plugin/error.h"
#include "plugin/profiler/handle.h"
#include "plugin/profiler/profiler.h"

namespace fabscope::plugin {
namespace {

namespace event = abi::event;

struct Link {
  void* ours = nullptr;
  void* theirs = nullptr;
};

/// An event is a parent long after it has stopped, and some never stop. So links are not freed but
/// overwritten, far later than NCCL can still use them, in a ring for each lifetime.
class Links {
 public:
  enum Ring : std::uint64_t { calls, proxy_operations, steps, tasks, captured_calls };

  void* add(Ring ring, const Link& link) {
    if (ring == captured_calls) {
      const std::scoped_lock lock{mutex_};
      captured_.push_back(link);
      return handle(ring, captured_.size() - 1);
    }
    const bool keeps_ours = ring == tasks && EventHandle{link.ours}.whose().operation() >= 0 &&
                            !EventHandle{link.ours}.whose().is_skipped();
    if (ring == tasks && !keeps_ours) ring = calls;
    void* const key = keeps_ours
                          ? link.ours
                          : handle(ring, counts_[ring].fetch_add(1, std::memory_order_relaxed));
    Entry& entry = entry_of(key);
    entry.ours.store(link.ours, std::memory_order_relaxed);
    entry.theirs.store(link.theirs, std::memory_order_relaxed);
    entry.key.store(key, std::memory_order_release);
    return key;
  }

  Link find(void* key) {
    if (!key) return {};
    const EventHandle parts{key};
    if (parts.kind() != EventHandle::attribution && parts.value() % 8 == captured_calls) {
      const std::scoped_lock lock{mutex_};
      return captured_.at(parts.value() / 8);
    }
    const Entry& entry = entry_of(key);
    if (entry.key.load(std::memory_order_acquire) != key) {
      return {parts.kind() == EventHandle::attribution ? key : nullptr};
    }
    return {entry.ours.load(std::memory_order_relaxed),
            entry.theirs.load(std::memory_order_relaxed)};
  }

 private:
  static constexpr std::size_t ring_size = 1 << 17;

  struct Entry {
    std::atomic<void*> key, ours, theirs;
  };

  static void* handle(Ring ring, std::uint64_t number) {
    return EventHandle{EventHandle::call, number * 8 + ring}.pointer();
  }

  Entry& entry_of(void* key) {
    const EventHandle parts{key};
    if (parts.kind() == EventHandle::attribution) {
      return entries_[tasks * ring_size + parts.whose().operation() % ring_size];
    }
    return entries_[parts.value() % 4 * ring_size + parts.value() / 8 % ring_size];
  }

  std::vector<Entry> entries_ = std::vector<Entry>(4 * ring_size);
  std::array<std::atomic<std::uint64_t>, 3> counts_{};
  std::mutex mutex_;
  std::deque<Link> captured_;
};

/// The bits of a mask for which NCCL raises this type: its own, and its descendants'.
int raised_for(std::uint64_t type) {
  constexpr int steps = event::proxy_step | event::net_plugin;
  constexpr int below_task = event::proxy_operation | steps | event::kernel_channel;
  constexpr int below_group = event::collective | event::point_to_point | below_task;
  const auto own = static_cast<int>(type);
  switch (type) {
    case event::group_call: return ~event::proxy_control;
    case event::collective_call: return own | event::collective | below_task | event::copy_engine;
    case event::point_to_point_call: return own | event::point_to_point | below_task;
    case event::group: return own | below_group;
    case event::collective:
    case event::point_to_point: return own | below_task;
    case event::proxy_operation: return own | steps;
    case event::proxy_step: return steps;
    default: return own & event::copy_engine ? event::copy_engine : own;
  }
}

/// Neither profiler follows a parent from another process. A task that has a link's number there is
/// one that ours has left out.
Link foreign_task(void* handle) {
  const EventHandle skipped{EventHandle::attribution, spool::Attribution::skipped().bits()};
  return {EventHandle{handle}.kind() == EventHandle::attribution ? handle : skipped.pointer(),
          handle};
}

template <typename Table, typename Event>
class Forwarder {
 public:
  static Table& table(const Table& ours, const Table& theirs) {
    if (!self) self = new Forwarder{ours, theirs};
    static Table forwarding{ours.name, init, {start, stop, record_state, finalize}};
    return forwarding;
  }

 private:
  struct Context {
    std::atomic<void*> ours, theirs;
    std::atomic<bool> is_forwarded;
  };

  Forwarder(const Table& ours, const Table& theirs) : ours_{ours}, theirs_{theirs} {}

  template <typename... Arguments>
  static abi::Result init(void** context, Arguments... arguments) noexcept {
    const auto with = [](int* mask, auto argument) {
      if constexpr (std::is_same_v<decltype(argument), int*>) {
        self->nccl_mask_ = argument;
        return mask;
      } else {
        return argument;
      }
    };
    void* ours = nullptr;
    void* theirs = nullptr;
    // Each may keep its mask's address, and change the mask later.
    self->ours_.init(&ours, with(&self->our_mask_, arguments)...);
    const bool is_up =
        self->theirs_.init(&theirs, with(&self->their_mask_, arguments)...) == abi::Result::success;
    self->refresh_mask();
    *context = ours ? ours : ContextHandle{1, ++self->unrecorded_}.pointer();
    Context& entry = self->contexts_[ContextHandle{*context}.number()];
    entry.ours = ours;
    entry.theirs = theirs;
    entry.is_forwarded = is_up;
    if (is_up) self->newest_ = &entry;
    return abi::Result::success;
  }

  static abi::Result finalize(void* context) noexcept {
    Context& entry = self->contexts_[ContextHandle{context}.number()];
    self->ours_.events.finalize(entry.ours);
    return entry.is_forwarded.exchange(false) ? self->theirs_.events.finalize(entry.theirs)
                                              : abi::Result::success;
  }

  static abi::Result start(void* context, void** handle, Event* event) noexcept {
    *handle = nullptr;
    return guarded("startEvent", [&] { *handle = self->start_both(context, *event); });
  }

  static abi::Result stop(void* handle) noexcept {
    return guarded("stopEvent", [&] {
      const Link link = self->links_.find(handle);
      if (link.ours) self->ours_.events.stop(link.ours);
      if (link.theirs) self->theirs_.events.stop(link.theirs);
    });
  }

  static abi::Result record_state(void* handle, int state,
                                  abi::StateArguments* arguments) noexcept {
    return guarded("recordEventState", [&] {
      const Link link = self->links_.find(handle);
      if (link.ours) self->ours_.events.record_state(link.ours, state, arguments);
      if (link.theirs) self->theirs_.events.record_state(link.theirs, state, arguments);
    });
  }

  int their_mask() { return std::atomic_ref{their_mask_}.load(std::memory_order_relaxed); }
  int our_mask() { return std::atomic_ref{our_mask_}.load(std::memory_order_relaxed); }
  void refresh_mask() {
    std::atomic_ref{*nccl_mask_.load()}.store(our_mask() | their_mask(), std::memory_order_relaxed);
  }

  static Links::Ring ring_of(const Event& event) {
    switch (static_cast<std::uint64_t>(event.type)) {
      case event::collective:
      case event::point_to_point: return Links::tasks;
      case event::proxy_operation: return Links::proxy_operations;
      case event::collective_call:
        return event.collective_call.captured ? Links::captured_calls : Links::calls;
      case event::point_to_point_call:
        return event.point_to_point_call.captured ? Links::captured_calls : Links::calls;
      case event::proxy_step:
      case event::proxy_control:
      case event::net_plugin: return Links::steps;
      default: return Links::calls;
    }
  }

  /// NCCL's description is a local of its own, so it is changed in place.
  void* start_both(void* context, Event& event) {
    const auto type = static_cast<std::uint64_t>(event.type);
    if (type == event::group || type == event::group_call) refresh_mask();
    const bool is_foreign = type == event::proxy_operation && event.proxy_operation.pid != pid_;
    const Link parent = is_foreign ? foreign_task(event.parent) : links_.find(event.parent);
    Link link;
    event.parent = parent.ours;
    if (our_mask() & raised_for(type)) ours_.events.start(context, &link.ours, &event);

    const bool is_our_question = type == event::net_plugin && event.net_plugin.id == net_event_id;
    if (is_our_question) return nullptr;
    const Context* entry = &contexts_[ContextHandle{context}.number()];
    if (!entry->is_forwarded && ring_of(event) != Links::calls) entry = newest_;
    if (entry && entry->is_forwarded && (their_mask() & raised_for(type))) {
      event.parent = parent.theirs;
      if constexpr (std::is_same_v<Event, abi::EventV5>) {
        if (type == event::collective)
          event.collective.group = links_.find(event.collective.group).theirs;
        if (type == event::point_to_point) {
          event.point_to_point.group = links_.find(event.point_to_point.group).theirs;
        }
      }
      theirs_.events.start(entry->theirs, &link.theirs, &event);
    }
    return link.ours || link.theirs ? links_.add(ring_of(event), link) : nullptr;
  }

  static inline Forwarder* self = nullptr;

  const Table& ours_;
  const Table& theirs_;
  const int pid_ = ::getpid();
  int our_mask_ = 0, their_mask_ = 0;
  std::atomic<int*> nccl_mask_{nullptr};
  std::vector<Context> contexts_ = std::vector<Context>(1 << 16);
  std::atomic<const Context*> newest_{nullptr};
  std::atomic<std::uint16_t> unrecorded_{0};
  Links links_;
};

}  // namespace

abi::ProfilerV4& forwarding_to(const abi::ProfilerV4& theirs) {
  return Forwarder<abi::ProfilerV4, abi::EventV4>::table(own_profiler_v4(), theirs);
}

abi::ProfilerV5& forwarding_to(const abi::ProfilerV5& theirs) {
  return Forwarder<abi::ProfilerV5, abi::EventV5>::table(own_profiler_v5(), theirs);
}

}  // namespace fabscope::plugin
