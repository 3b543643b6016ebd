#include "emulator/host/link.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>

namespace fabscope::host {
namespace {

class NetLink final : public Link {
 public:
  NetLink(const LinkContext& context, const LinkId& id, int device, bool sends)
      : context_{context}, calls_{context.net.calls}, id_{id}, device_{device}, sends_{sends} {}

  ~NetLink() override {
    const abi::FinishAndClose& calls = calls_.finish();
    while (!registrations_.empty()) forget(registrations_.begin()->first);
    if (comm_) (sends_ ? calls.close_send : calls.close_recv)(comm_);
    if (listener_) calls.close_listen(listener_);
  }

  void listen_for(int caller) {
    require(calls_.listen(device_, handle_.emplace(abi::handle_bytes, '\0').data(), &listener_));
    context_.handles.send(caller, id_, *handle_);
  }

  bool connect() override {
    if (comm_) return true;
    void* offload = nullptr;
    if (sends_) {
      if (!handle_) handle_ = context_.handles.take(id_);
      if (!handle_) return false;
      require(calls_.connect(device_, handle_->data(), &comm_, &offload));
    } else {
      require(calls_.setup().accept(listener_, &comm_, &offload));
      if (comm_) require(calls_.finish().close_listen(std::exchange(listener_, nullptr)));
    }
    return comm_ != nullptr;
  }

  void prepare(int allocation) override { registration(allocation); }

  void forget(int allocation) noexcept override {
    if (const auto entry = registrations_.extract(allocation)) {
      calls_.setup().dereg_mr(comm_, entry.mapped());
    }
  }

  [[nodiscard]] std::size_t max_group() const override {
    const auto maximum = static_cast<std::size_t>(context_.net.port().max_recvs);
    return sends_ ? 1 : std::min(group_limit, maximum);
  }

  bool post(std::span<const Buffer> buffers, const FlowEvents& events, int first_step) override {
    if (!sends_ && !context_.faults.may_receive()) return false;
    Request request{.count = static_cast<int>(buffers.size())};
    std::array<int, group_limit> tags{};
    std::array<void*, group_limit> steps{};
    for (int i = 0; i < request.count; ++i) {
      request.data[i] = context_.memory.at(buffers[i]).data();
      request.sizes[i] = buffers[i].bytes;
      request.memories[i] = registration(buffers[i].allocation);
      request.steps[i] = context_.profiler.start_step(events.proxy_operation, first_step + i);
      steps[i] = &request.steps[i];
      tags[i] = id_.sender;  // As in NCCL.
    }
    require(sends_ ? calls_.isend(comm_, request.data[0], request.sizes[0], tags[0],
                                  request.memories[0], steps[0], &request.handle)
                   : calls_.irecv(comm_, request.count, request.data.data(), request.sizes.data(),
                                  tags.data(), request.memories.data(), steps.data(),
                                  &request.handle));
    if (!request.handle) return false;
    if (!sends_) context_.faults.count_receives(buffers);
    requests_.push_back(request);
    return true;
  }

  std::size_t take_finished() override {
    if (requests_.empty() || !test(requests_.front())) return 0;
    const Request& request = requests_.front();
    const auto count = static_cast<std::size_t>(request.count);
    for (std::size_t i = 0; i < count; ++i) context_.profiler.stop(request.steps[i].event);
    requests_.pop_front();
    return count;
  }

 private:
  static constexpr std::size_t group_limit = 4;

  struct Request {
    void* handle = nullptr;
    bool flushing = false;
    int count = 0;
    std::array<void*, group_limit> data{};
    std::array<std::size_t, group_limit> sizes{};
    std::array<void*, group_limit> memories{};
    std::array<ProxyStep, group_limit> steps{};
  };

  /// GPU memory goes as a DMA-BUF where it can, as NCCL's does.
  void* registration(int allocation) {
    const auto known = registrations_.find(allocation);
    if (known != registrations_.end()) return known->second;
    MemorySpace& space = context_.memory.space;
    const std::span<std::byte> whole = context_.memory.whole(allocation);
    const int kind = space.is_gpu() ? abi::pointer_cuda : abi::pointer_host;
    const bool takes_dma_buf = context_.net.ports[device_].pointer_kinds & abi::pointer_dma_buf;
    const Descriptor file =
        takes_dma_buf ? space.dma_buf(whole, context_.net.shares_switch_with_gpu) : Descriptor{};
    const abi::AcceptAndRegister& calls = calls_.setup();
    void* handle = nullptr;
    require(
        file ? calls.reg_mr_dma_buf(comm_, whole.data(), whole.size(), kind, 0, file.get(), &handle)
             : calls.reg_mr(comm_, whole.data(), whole.size(), kind, &handle));
    return registrations_[allocation] = handle;
  }

  bool test(Request& request) {
    int done = 0;
    std::array<int, group_limit> sizes{};
    require(calls_.finish().test(request.handle, &done, request.flushing ? nullptr : sizes.data()));
    if (!done || request.flushing) return done != 0;
    for (int i = 0; i < request.count; ++i) require_size(id_, sizes[i], request.sizes[i]);
    // GPU memory needs none of itself: only kernels that are launched later read it.
    if (sends_ || !context_.net.port().force_flush) return true;
    request.flushing = true;
    require(calls_.finish().iflush(comm_, request.count, request.data.data(), sizes.data(),
                                   request.memories.data(), &request.handle));
    return request.handle == nullptr;
  }

  LinkContext context_;
  abi::AnyNet& calls_;
  LinkId id_;
  int device_;
  bool sends_;
  std::optional<std::string> handle_;
  void* listener_ = nullptr;
  void* comm_ = nullptr;
  std::map<int, void*> registrations_;
  std::deque<Request> requests_;
};

}  // namespace

void Link::require_size(const LinkId& link, std::size_t sent, std::size_t expected) {
  if (sent == expected) return;
  throw std::runtime_error{fmt::format(
      "rank {} sent {} bytes where {} were expected. Check that all ranks have the same options.",
      link.sender, sent, expected)};
}

std::unique_ptr<Link> make_net_sender(const LinkContext& context, const LinkId& link, int device) {
  return std::make_unique<NetLink>(context, link, device, true);
}

std::unique_ptr<Link> make_net_receiver(const LinkContext& context, const LinkId& link,
                                        int caller) {
  auto receiver = std::make_unique<NetLink>(context, link, context.net.device, false);
  receiver->listen_for(caller);
  return receiver;
}

}  // namespace fabscope::host
