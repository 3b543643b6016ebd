#include "plugin/comm.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "plugin/attribution.h"
#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

static_assert(std::tuple_size_v<Recorder::OpenSlots> == max_sends);
static_assert(static_cast<int>(Stamps::kernel) == static_cast<int>(spool::Stamps::kernel) &&
              static_cast<int>(Stamps::nic) == static_cast<int>(spool::Stamps::nic));

/// Keeps the compiler from moving stores across it, since a kill can come between any two.
void in_this_order() { std::atomic_signal_fence(std::memory_order_release); }

/// Both in one store, which a kill cannot tear and a later copy need not wait for.
void set_number(spool::Transfer& record, std::uint64_t sequence, spool::Transfer::Flag flags) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::size_t place = offsetof(spool::Transfer, attribution) + sizeof record.attribution;
  const std::uint64_t both = sequence | std::uint64_t{flags} << 56;
  std::memcpy(reinterpret_cast<std::byte*>(&record) + place, &both, sizeof both);
}

}  // namespace

Comm::Comm(std::unique_ptr<Connection> connection, spool::Direction direction, Recorder* recorder)
    : connection_{std::move(connection)}, recorder_{recorder} {
  if (recorder_) {
    describe(direction);
    connection_->report_shares_to(*this);
    slots_ = recorder_->borrow_slots();
  }
  if (!slots_) {
    unmapped_slots_ = std::make_unique<Recorder::OpenSlots>();
    slots_ = unmapped_slots_.get();
  }

  sequences_.reserve(max_sends);
  const bool sending = direction == spool::Direction::send;
  const std::size_t transfers = sending ? max_sends : max_receives;
  requests_.resize(transfers + (sending ? 0 : max_receives));
  for (std::size_t i = requests_.size(); i-- > 0;) {
    Request& request = requests_[i];
    request.comm = this;
    if (recorded() && i < transfers) request.clock = &clock_;
    if (i < transfers) request.records = &(*slots_)[i * (sending ? 1 : max_group)];
    (i < transfers ? free_transfers_ : free_flushes_).push_back(&request);
  }
}

Comm::~Comm() {
  connection_.reset();  // It points into the requests.
  if (!recorder_) return;
  while (!unstamped_.empty()) stop_waiting_for_stamp();
  for (spool::Transfer& unfinished : *slots_) {
    if (unfinished.sequence != 0) close_record(unfinished);
  }
  if (!unmapped_slots_) guarded("close", [&] { recorder_->return_slots(slots_); });
}

void Comm::describe(spool::Direction direction) {
  const ConnectionFacts& facts = connection_->facts();
  description_ = {.pair = facts.pair,
                  .opened_ns = clock_.now_ns(),
                  .peer = facts.peer,
                  .device = facts.device,
                  .flows = facts.flows,
                  .direction = direction,
                  .local = facts.local,
                  .stamps = static_cast<spool::Stamps>(facts.stamps),
                  .traffic_class = facts.traffic_class};
  std::vector<spool::QueuePair> pairs;
  pairs.reserve(facts.queue_pairs.size());
  for (const QueuePairFacts& pair : facts.queue_pairs) {
    pairs.push_back({pair.number, pair.peer_number, pair.flow_label, pair.udp_source_port});
  }
  id_ = recorder_->connection(description_, pairs);
  if (!facts.stamps_refusal.empty())
    recorder_->attribute("timestamp_fallback", facts.stamps_refusal);
}

std::unique_ptr<Memory> Comm::register_memory(const MemoryRange& range) {
  std::unique_ptr<Memory> memory = connection_->register_memory(range);
  if (range.on_gpu && recorder_ && description_.gpu_memory == 0) {
    const char* kind = range.dma_buf_fd >= 0 ? "dma-buf" : "peer-memory";
    description_.gpu_memory = recorder_->name(kind);
    recorder_->amend(id_, description_);
    recorder_->attribute("gpudirect", kind);
  }
  return memory;
}

Request* Comm::take_request(std::vector<Request*>& pool) {
  if (pool.empty() && !unstamped_.empty()) stop_waiting_for_stamp();
  if (pool.empty()) return nullptr;
  Request* request = pool.back();
  pool.pop_back();
  return request;
}

std::uint64_t Comm::next_sequence(int tag) {
  for (auto& [known, count] : sequences_) {
    if (known == tag) return ++count;
  }
  return sequences_.emplace_back(tag, 1).second;
}

void Comm::open_record(spool::Transfer& record, const Message& message, std::int64_t now_ns,
                       bool posted) {
  const spool::Attribution whose = attribute(message.step);
  // One that is not sampled still takes a number, so that the two ends agree on the others'.
  const std::uint64_t sequence = next_sequence(message.tag);
  record.ready_ns = now_ns;
  record.posted_ns = posted ? now_ns : spool::unknown;
  record.completed_ns = record.stamp = spool::unknown;
  record.attribution = whose.bits();
  record.bytes = message.bytes;
  record.connection = id_;
  record.tag = message.tag;
  record.queue_pair = spool::unknown;
  const bool on_gpu = message.memory && message.memory->on_gpu;
  in_this_order();
  set_number(record, whose.is_skipped() ? 0 : sequence,
             on_gpu ? spool::Transfer::on_gpu : spool::Transfer::plain);
}

void Comm::close_record(spool::Transfer& record) {
  if (record.sequence != 0) recorder_->record(record);
  in_this_order();
  record.sequence = 0;
}

void Comm::on_share(const Completion& completion, std::size_t buffer, const Delivery& share) {
  spool::Transfer record = static_cast<const Request&>(completion).records[buffer];
  if (record.sequence == 0) return;
  record.flags |= spool::Transfer::share;
  record.completed_ns = clock_.now_ns();
  record.stamp = share.stamp;
  record.bytes = share.bytes;
  record.queue_pair = share.queue_pair;
  recorder_->record(record);
}

void Comm::stop_waiting_for_stamp() {
  Request& request = *unstamped_.front();
  unstamped_.pop();
  if (request.late_stamps == 0) request.records->stamp = request.parts[0].delivery.stamp;
  request.late_stamps = 0;
  ++request.use;
  close_record(*request.records);
  free_transfers_.push_back(&request);
}

void Comm::wait_for_stamp(Request& request) {
  const auto& [delivery, completed_ns] = request.parts[0];
  request.records->queue_pair = delivery.queue_pair;
  in_this_order();
  request.records->completed_ns = completed_ns;
  unstamped_.push(&request);
  while (!unstamped_.empty() && unstamped_.front()->late_stamps == 0) stop_waiting_for_stamp();
}

bool Comm::test(Request& request, int* sizes) {
  if (request.pending > 0) connection_->progress(request);
  if (request.pending > 0) return false;
  for (int i = 0; sizes && i < request.buffers; ++i) {
    sizes[i] = static_cast<int>(request.parts[i].delivery.bytes);
  }
  if (request.late_stamps > 0 || !unstamped_.empty()) {
    wait_for_stamp(request);
    return true;
  }
  for (int i = 0; recorded() && i < request.buffers; ++i) {
    spool::Transfer& open = request.records[i];
    if (open.sequence == 0) continue;
    recorder_->record(shortcut_, [&](spool::Transfer& record) {
      const auto& [delivery, completed_ns] = request.parts[i];
      record = open;
      record.completed_ns = completed_ns;
      in_this_order();  // One wide load of two fields that were just stored would stall.
      record.stamp = delivery.stamp;
      record.bytes = delivery.bytes;
      record.queue_pair = delivery.queue_pair;
    });
    in_this_order();
    set_number(open, 0, spool::Transfer::plain);
  }
  (request.records ? free_transfers_ : free_flushes_).push_back(&request);
  return true;
}

SendComm::SendComm(std::unique_ptr<Sender> sender, Recorder* recorder)
    : Comm{std::move(sender), spool::Direction::send, recorder} {
  waiting_.reserve(max_sends);
}

Request* SendComm::send(const Message& message) {
  const auto earlier = std::ranges::find(waiting_, message.tag, &std::pair<int, Request*>::first);
  const bool is_retry = earlier != waiting_.end();
  Request* request = is_retry ? earlier->second : take_request(free_transfers_);
  if (!request) return nullptr;

  const std::int64_t now_ns = recorded() ? clock_.now_ns() : 0;
  if (recorded() && !is_retry) open_record(*request->records, message, now_ns, false);
  request->buffers = request->pending = 1;
  if (!sender().try_send(message, *request)) {
    if (!is_retry) waiting_.emplace_back(message.tag, request);
    return nullptr;
  }
  if (recorded()) request->records->posted_ns = now_ns;
  if (is_retry) waiting_.erase(earlier);
  return request;
}

ReceiveComm::ReceiveComm(std::unique_ptr<Receiver> receiver, Recorder* recorder)
    : Comm{std::move(receiver), spool::Direction::receive, recorder} {}

Request* ReceiveComm::receive(std::span<const Message> messages) {
  Request* request = take_request(free_transfers_);
  if (!request) return nullptr;
  const std::int64_t now_ns = recorded() ? clock_.now_ns() : 0;
  request->buffers = request->pending = static_cast<int>(messages.size());
  if (!receiver().try_receive(messages, *request)) {
    free_transfers_.push_back(request);
    return nullptr;
  }
  for (std::size_t i = 0; recorded() && i < messages.size(); ++i) {
    open_record(request->records[i], messages[i], now_ns, true);
  }
  return request;
}

Request* ReceiveComm::flush(std::span<const Message> messages) {
  Request* request = take_request(free_flushes_);
  if (!request) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("more than {} flushes are open on one comm", max_receives)};
  }
  request->pending = 1;
  if (receiver().flush(messages, *request)) return request;
  free_flushes_.push_back(request);
  return nullptr;
}

}  // namespace fabscope::plugin
