#include "plugin/comm.h"

#include <fmt/format.h>

#include <algorithm>

#include "plugin/attribution.h"
#include "plugin/error.h"
#include "plugin/transfer_clock.h"

namespace fabscope::plugin {
namespace {

static_assert(std::tuple_size_v<Recorder::OpenSlots> == max_sends);

/// Keeps the compiler from moving stores across it, since a kill can come between any two.
void in_this_order() { std::atomic_signal_fence(std::memory_order_release); }

}  // namespace

Comm::Comm(std::unique_ptr<Connection> connection, spool::Direction direction, Recorder* recorder)
    : connection_{std::move(connection)}, recorder_{recorder} {
  if (recorder_) {
    const ConnectionFacts& facts = connection_->facts();
    id_ = recorder_->connection({facts.pair, transfer_clock_ns(), facts.peer, facts.device,
                                 facts.lanes, direction, facts.local});
    slots_ = recorder_->borrow_slots();
  }
  if (!slots_) {
    unmapped_slots_ = std::make_unique<Recorder::OpenSlots>();
    slots_ = unmapped_slots_.get();
  }

  const bool sending = direction == spool::Direction::send;
  const std::size_t transfers = sending ? max_sends : max_receives;
  requests_.resize(transfers + (sending ? 0 : max_receives));
  for (std::size_t i = requests_.size(); i-- > 0;) {
    Request& request = requests_[i];
    request.comm = this;
    request.completion.timed = recorded() && i < transfers;
    if (i < transfers) request.records = &(*slots_)[i * (sending ? 1 : max_group)];
    (i < transfers ? free_transfers_ : free_flushes_).push_back(&request);
  }
}

Comm::~Comm() {
  connection_.reset();  // It points into the requests.
  if (!recorder_) return;
  for (spool::Transfer& unfinished : *slots_) {
    if (unfinished.sequence != 0) close_record(unfinished);
  }
  if (!unmapped_slots_) guarded("close", [&] { recorder_->return_slots(slots_); });
}

Request* Comm::take_request(std::vector<Request*>& pool) {
  if (pool.empty()) return nullptr;
  Request* request = pool.back();
  pool.pop_back();
  return request;
}

void Comm::open_record(spool::Transfer& record, const Message& message, void* step,
                       std::int64_t now_ns, bool posted) {
  record = {.ready_ns = now_ns,
            .posted_ns = posted ? now_ns : spool::unknown,
            .completed_ns = spool::unknown,
            .nic_completed_ns = spool::unknown,
            .attribution = attribute(step).bits(),
            .sequence = 0,
            .bytes = message.bytes,
            .connection = id_,
            .tag = message.tag,
            .queue_pair = connection_->facts().queue_pair};
  in_this_order();
  record.sequence = ++sequence_;
}

void Comm::close_record(spool::Transfer& record) {
  recorder_->record(record);
  in_this_order();
  record.sequence = 0;
}

bool Comm::test(Request& request, int* sizes) {
  const Completion& completion = request.completion;
  if (completion.pending > 0) connection_->progress();
  if (completion.pending > 0) return false;
  for (int i = 0; i < request.buffers; ++i) {
    const Completion::Part& part = completion.parts[i];
    if (sizes) sizes[i] = static_cast<int>(part.bytes);
    if (!recorded()) continue;
    request.records[i].bytes = part.bytes;
    request.records[i].completed_ns = part.completed_ns;
    close_record(request.records[i]);
  }
  (request.records ? free_transfers_ : free_flushes_).push_back(&request);
  return true;
}

SendComm::SendComm(std::unique_ptr<Sender> sender, Recorder* recorder)
    : Comm{std::move(sender), spool::Direction::send, recorder} {
  waiting_.reserve(max_sends);
}

Request* SendComm::send(const Message& message, void* step) {
  const auto earlier = std::ranges::find(waiting_, message.tag, &std::pair<int, Request*>::first);
  const bool is_retry = earlier != waiting_.end();
  Request* request = is_retry ? earlier->second : take_request(free_transfers_);
  if (!request) return nullptr;

  const bool ready = sender().ready(message.tag);
  if (!is_retry) {
    if (recorded()) open_record(*request->records, message, step, transfer_clock_ns(), ready);
    if (!ready) waiting_.emplace_back(message.tag, request);
  } else if (ready) {
    if (recorded()) request->records->posted_ns = transfer_clock_ns();
    waiting_.erase(earlier);
  }
  if (!ready) return nullptr;

  request->buffers = request->completion.pending = 1;
  sender().send(message, request->completion);
  return request;
}

ReceiveComm::ReceiveComm(std::unique_ptr<Receiver> receiver, Recorder* recorder)
    : Comm{std::move(receiver), spool::Direction::receive, recorder} {}

Request* ReceiveComm::receive(std::span<const Message> messages, void* const* steps) {
  Request* request = receiver().ready() ? take_request(free_transfers_) : nullptr;
  if (!request) return nullptr;
  request->buffers = request->completion.pending = static_cast<int>(messages.size());
  if (recorded()) {
    const std::int64_t now_ns = transfer_clock_ns();
    for (std::size_t i = 0; i < messages.size(); ++i) {
      open_record(request->records[i], messages[i], steps ? steps[i] : nullptr, now_ns, true);
    }
  }
  receiver().receive(messages, request->completion);
  return request;
}

Request* ReceiveComm::flush(std::span<const Message> messages) {
  Request* request = take_request(free_flushes_);
  if (!request) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("more than {} flushes are open on one comm", max_receives)};
  }
  request->completion.pending = 1;
  if (receiver().flush(messages, request->completion)) return request;
  free_flushes_.push_back(request);
  return nullptr;
}

}  // namespace fabscope::plugin
