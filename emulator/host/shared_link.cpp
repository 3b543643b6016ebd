#include "emulator/host/shared_link.h"

#include <atomic>
#include <deque>

#include "emulator/host/schedule.h"

namespace fabscope::host {

/// In host memory, wherever the slots are. Both counts start at 0 with the memory.
struct Fifo::Control {
  struct Slot {
    std::uint64_t bytes;
    void* task;
  };

  alignas(64) std::atomic<std::uint64_t> written;
  alignas(64) std::atomic<std::uint64_t> read;
  alignas(64) std::array<Slot, pipeline_depth> slots;
};

namespace {

constexpr Bytes fifo_size{pipeline_depth * max_piece_bytes};

std::shared_ptr<Fifo::Control> as_control(const MemorySpace::Block& block) {
  return {block, reinterpret_cast<Fifo::Control*>(block.get())};
}

/// A send is done once it has been read: it has then arrived, as one through the plugin has.
class SharedSender final : public Link {
 public:
  SharedSender(const LinkContext& context, const LinkId& id) : context_{context}, id_{id} {}

  bool connect() override {
    if (control_) return true;
    const auto handle = context_.handles.take(id_);
    if (!handle) return false;
    const std::size_t end = handle->find('\0');
    slots_ = context_.memory.space.open_shared(handle->substr(end + 1), fifo_size.count);
    control_ =
        as_control(make_host_space()->open_shared(handle->substr(0, end), sizeof(Fifo::Control)));
    return true;
  }

  bool post(std::span<const Buffer> buffers, const FlowEvents& events, int /*step*/) override {
    const std::uint64_t written = control_->written;
    if (written - finished_ == pipeline_depth) return false;
    const std::size_t slot = written % pipeline_depth;
    const std::span<const std::byte> data = context_.memory.at(buffers.front());
    context_.memory.space.copy({slots_.get() + slot * max_piece_bytes, data.size()}, data.data());
    control_->slots[slot] = {data.size(), events.task};
    control_->written = written + 1;
    return true;
  }

  std::size_t take_finished() override {
    if (control_->read == finished_) return 0;
    ++finished_;
    return 1;
  }

 private:
  LinkContext context_;
  LinkId id_;
  std::shared_ptr<Fifo::Control> control_;
  MemorySpace::Block slots_;
  std::uint64_t finished_ = 0;
};

class SharedReceiver final : public Link {
 public:
  SharedReceiver(const LinkContext& context, const LinkId& id)
      : memory_{context.memory}, id_{id}, fifo_{context, id} {}

  bool connect() override { return true; }

  bool post(std::span<const Buffer> buffers, const FlowEvents& /*events*/, int /*step*/) override {
    posted_.push_back(buffers.front());
    return true;
  }

  std::size_t take_finished() override {
    const auto entry = posted_.empty() ? std::nullopt : fifo_.peek();
    if (!entry) return 0;
    require_size(id_, entry->buffer.bytes, posted_.front().bytes);
    memory_.space.copy(memory_.at(posted_.front()), memory_.at(entry->buffer).data());
    fifo_.pop();
    posted_.pop_front();
    return 1;
  }

 private:
  Memory& memory_;
  LinkId id_;
  Fifo fifo_;
  std::deque<Buffer> posted_;
};

}  // namespace

Fifo::Fifo(const LinkContext& context, const LinkId& link) {
  const MemorySpace::Shared control = make_host_space()->allocate_shared(sizeof(Control));
  const MemorySpace::Shared slots = context.memory.space.allocate_shared(fifo_size.count);
  control_ = as_control(control.block);
  slots_ = context.memory.adopt(slots.block, fifo_size);
  context.handles.send(link.sender, link, control.handle + '\0' + slots.handle);
}

std::optional<Fifo::Entry> Fifo::peek(std::size_t skipped) const {
  const std::uint64_t number = control_->read + skipped;
  if (number >= control_->written) return std::nullopt;
  const std::size_t slot = number % pipeline_depth;
  const auto [bytes, task] = control_->slots[slot];
  return Entry{slots_.slice(slot * max_piece_bytes, bytes), task};
}

void Fifo::pop() { ++control_->read; }

std::unique_ptr<Link> make_shared_sender(const LinkContext& context, const LinkId& link) {
  return std::make_unique<SharedSender>(context, link);
}

std::unique_ptr<Link> make_shared_receiver(const LinkContext& context, const LinkId& link) {
  return std::make_unique<SharedReceiver>(context, link);
}

Relay::Relay(const LinkContext& context, const LinkId& link)
    : profiler_{context.profiler},
      id_{link},
      fifo_{context, link},
      out_{make_net_sender(context, link, context.net.device)} {}

bool Relay::progress() {
  if (!is_connected_) {
    is_connected_ = out_->connect();
    if (is_connected_) out_->prepare(fifo_.allocation());
    return is_connected_;
  }
  bool moved = false;
  for (; const auto entry = fifo_.peek(in_flight_); ++in_flight_, moved = true) {
    if (entry->task != events_.task) {
      profiler_.stop(events_.proxy_operation);
      events_ = {entry->task,
                 profiler_.start_proxy_operation(entry->task, static_cast<int>(id_.channel), true,
                                                 id_.receiver, 0)};
    }
    if (!out_->post({&entry->buffer, 1}, events_, 0)) break;
  }
  for (; out_->take_finished() > 0; --in_flight_, moved = true) fifo_.pop();
  return moved;
}

}  // namespace fabscope::host
