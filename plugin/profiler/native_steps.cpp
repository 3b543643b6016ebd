#include "plugin/profiler/native_steps.h"

#include <deque>

#include "plugin/os/transfer_clock.h"

namespace fabscope::plugin {
namespace {

using spool::Transfer;
using spool::unknown;

/// Far more than NCCL can have queued. Only those that it never stops, as on CollNet, pile up.
constexpr std::size_t max_operations = 1 << 18;

struct ProxyOperation {
  spool::Attribution whose;
  std::uint32_t connection;
  std::uint32_t use = 0;
  /// NCCL starts a receive's step again each time that it cannot post it.
  int last_step = unknown;
  Transfer* last_record = nullptr;
};

/// A step's handle is its record's address, which is even. An operation's is odd.
struct OperationHandle {
  std::uint64_t is_operation : 1;
  std::uint64_t index : 29;
  std::uint64_t use : 32;
  std::uint64_t kind : 2;
};

class Proxy {
 public:
  explicit Proxy(Recorder& recorder) : recorder_{recorder} {}
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy() {
    // Steps that never finished stay where sealing finds them.
    if (free_records_.size() < capacity_) return;
    for (Recorder::OpenSlots* slots : borrowed_) recorder_.return_slots(slots);
  }

  static Proxy& of_this_thread(Recorder& recorder) {
    thread_local Proxy proxy{recorder};
    return proxy;
  }

  void* start_operation(ContextHandle context, spool::Attribution whose,
                        const abi::ProxyOperationEvent& event) {
    if (free_operations_.empty() && operations_.size() < max_operations) {
      free_operations_.push_back(operations_.size());
      operations_.emplace_back();
    }
    const std::size_t index =
        free_operations_.empty() ? evictions_++ % max_operations : free_operations_.back();
    if (!free_operations_.empty()) free_operations_.pop_back();
    ProxyOperation& operation = operations_[index];
    operation = {whose, connection_of(context, event), operation.use + 1};
    return std::bit_cast<void*>(OperationHandle{1, index, operation.use, EventHandle::native});
  }

  void stop_operation(EventHandle handle) {
    if (ProxyOperation* operation = find(handle)) {
      ++operation->use;
      free_operations_.push_back(std::bit_cast<OperationHandle>(handle).index);
    }
  }

  void* start_step(EventHandle parent, int step) {
    ProxyOperation* operation = find(parent);
    if (!operation) return nullptr;
    if (std::exchange(operation->last_step, step) != step) {
      operation->last_record = take_record();
      *operation->last_record = {.ready_ns = unknown,
                                 .posted_ns = unknown,
                                 .completed_ns = unknown,
                                 .stamp = unknown,
                                 .attribution = operation->whose.bits(),
                                 .connection = operation->connection,
                                 .tag = unknown,
                                 .queue_pair = unknown};
    }
    return EventHandle{EventHandle::native, std::bit_cast<std::uint64_t>(operation->last_record)}
        .pointer();
  }

  /// In a grouped receive NCCL also repeats states of steps that are past them.
  void note(Transfer& record, int state, std::size_t bytes) {
    const bool begins = state == abi::state::send_ready || state == abi::state::receive_posted;
    const bool is_posted = state == abi::state::send_posted || state == abi::state::receive_posted;
    if (begins && record.ready_ns == unknown) {
      record.ready_ns = transfer_clock_ns();
      std::atomic_signal_fence(std::memory_order_release);
      record.sequence = ++steps_;
    }
    if (is_posted && record.sequence != 0 && record.posted_ns == unknown) {
      record.posted_ns = begins ? record.ready_ns : transfer_clock_ns();
      if (!begins) record.bytes = static_cast<std::uint32_t>(bytes);
    }
    if (state == abi::state::received && record.sequence != 0) {
      record.bytes = static_cast<std::uint32_t>(bytes);
      complete(record);
    }
  }

  /// A send's step stops when it has completed.
  void stop_step(Transfer& record) {
    if (record.sequence != 0 && record.posted_ns != unknown) complete(record);
    record.sequence = 0;
    free_records_.push_back(&record);
  }

 private:
  ProxyOperation* find(EventHandle handle) {
    const auto bits = std::bit_cast<OperationHandle>(handle);
    const bool is_live = bits.kind == EventHandle::native && bits.is_operation &&
                         bits.index < operations_.size() && operations_[bits.index].use == bits.use;
    return is_live ? &operations_[bits.index] : nullptr;
  }

  std::uint32_t connection_of(ContextHandle context, const abi::ProxyOperationEvent& event) {
    const auto [entry, is_new] = connections_.try_emplace(
        {context.pointer(), event.pid, event.peer, event.channel, event.is_send});
    if (is_new) {
      entry->second = recorder_.connection(
          {.opened_ns = transfer_clock_ns(),
           .peer = unknown,
           .device = 0,
           .flows = unknown,
           .direction = event.is_send ? spool::Direction::send : spool::Direction::receive,
           .peer_member = event.peer,
           .short_communicator = context.short_id()});
    }
    return entry->second;
  }

  Transfer* take_record() {
    if (free_records_.empty()) {
      Recorder::OpenSlots* slots = recorder_.borrow_slots();
      if (slots) borrowed_.push_back(slots);
      for (Transfer& record : slots ? *slots : unmapped_.emplace_back())
        free_records_.push_back(&record);
      capacity_ += free_records_.size();
    }
    Transfer* record = free_records_.back();
    free_records_.pop_back();
    return record;
  }

  void complete(Transfer& record) {
    record.completed_ns = transfer_clock_ns();
    recorder_.record(record);
    std::atomic_signal_fence(std::memory_order_release);
    record.sequence = 0;
  }

  Recorder& recorder_;
  std::vector<ProxyOperation> operations_;
  std::vector<std::size_t> free_operations_;
  std::size_t evictions_ = 0;
  std::map<std::tuple<void*, int, int, int, int>, std::uint32_t> connections_;
  std::vector<Recorder::OpenSlots*> borrowed_;
  std::deque<Recorder::OpenSlots> unmapped_;
  std::vector<Transfer*> free_records_;
  std::size_t capacity_ = 0;
  std::uint64_t steps_ = 0;
};

/// Null for a proxy operation.
Transfer* record_of(EventHandle event) {
  return event.value() & 1 ? nullptr : std::bit_cast<Transfer*>(event.value());
}

}  // namespace

void* start_native_operation(Recorder& recorder, ContextHandle context, spool::Attribution whose,
                             const abi::ProxyOperationEvent& event) {
  if (whose.is_skipped()) return nullptr;
  return Proxy::of_this_thread(recorder).start_operation(context, whose, event);
}

void* start_native_step(Recorder& recorder, EventHandle operation, int step) {
  return Proxy::of_this_thread(recorder).start_step(operation, step);
}

void note_native_state(Recorder& recorder, EventHandle event, int state,
                       const abi::StateArguments* arguments) {
  if (Transfer* record = record_of(event); record && arguments) {
    Proxy::of_this_thread(recorder).note(*record, state, arguments->step_bytes);
  }
}

void stop_native_event(Recorder& recorder, EventHandle event) {
  Proxy& proxy = Proxy::of_this_thread(recorder);
  Transfer* record = record_of(event);
  record ? proxy.stop_step(*record) : proxy.stop_operation(event);
}

}  // namespace fabscope::plugin
