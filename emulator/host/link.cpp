#include "emulator/host/link.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace fabscope::host {

Link::Link(Net& net, const Memory& memory, Profiler& profiler, RankFaults& faults, const Ends& ends)
    : net_{net}, memory_{memory}, profiler_{profiler}, faults_{faults}, ends_{ends} {
  if (ends.sends) return;
  require(net.calls.listen(net.device, handle_.emplace().data(), &listener_));
  net.send_handle(ends.group, ends.peer, *handle_);
}

Link::~Link() {
  const abi::FinishAndClose& calls = net_.calls.finish();
  while (!registrations_.empty()) deregister(registrations_.begin()->first);
  if (comm_) (ends_.sends ? calls.close_send : calls.close_recv)(comm_);
  if (listener_) calls.close_listen(listener_);
}

bool Link::connect() {
  if (comm_) return true;
  void* offload = nullptr;
  if (ends_.sends) {
    if (!handle_) handle_ = net_.take_handle(ends_.group, ends_.peer);
    if (!handle_) return false;
    require(net_.calls.connect(net_.device, handle_->data(), &comm_, &offload));
  } else {
    require(net_.calls.setup().accept(listener_, &comm_, &offload));
    if (comm_) require(net_.calls.finish().close_listen(std::exchange(listener_, nullptr)));
  }
  return comm_ != nullptr;
}

void* Link::registration(int allocation) {
  auto known = registrations_.find(allocation);
  if (known != registrations_.end()) return known->second;
  const std::span<std::byte> whole = memory_.whole(allocation);
  void* handle = nullptr;
  require(net_.calls.setup().reg_mr(comm_, whole.data(), whole.size(), abi::pointer_host, &handle));
  return registrations_[allocation] = handle;
}

void Link::deregister(int allocation) noexcept {
  if (const auto entry = registrations_.extract(allocation)) {
    net_.calls.setup().dereg_mr(comm_, entry.mapped());
  }
}

std::size_t Link::max_group() const {
  const auto most = static_cast<std::size_t>(net_.limits.max_recvs);
  return ends_.sends ? 1 : std::min(group_limit, most);
}

bool Link::post(std::span<const Buffer> buffers, void* proxy_operation, int first_step) {
  if (!ends_.sends && !faults_.may_receive()) return false;
  Request request{.count = static_cast<int>(buffers.size())};
  std::array<int, group_limit> tags{};
  std::array<void*, group_limit> steps{};
  for (int i = 0; i < request.count; ++i) {
    request.data[i] = memory_.at(buffers[i]).data();
    request.sizes[i] = buffers[i].bytes;
    request.memories[i] = registration(buffers[i].allocation);
    request.steps[i] = profiler_.start_step(proxy_operation, first_step + i);
    steps[i] = &request.steps[i];
    tags[i] = ends_.sends ? ends_.own : ends_.peer;  // As in NCCL, the sender's rank.
  }
  const abi::AnyNet& calls = net_.calls;
  require(ends_.sends
              ? calls.isend(comm_, request.data[0], request.sizes[0], tags[0], request.memories[0],
                            steps[0], &request.handle)
              : calls.irecv(comm_, request.count, request.data.data(), request.sizes.data(),
                            tags.data(), request.memories.data(), steps.data(), &request.handle));
  if (!request.handle) return false;
  if (!ends_.sends) faults_.count_receives(buffers);
  requests_.push_back(request);
  return true;
}

bool Link::test(Request& request) {
  int done = 0;
  std::array<int, group_limit> sizes{};
  require(
      net_.calls.finish().test(request.handle, &done, request.flushing ? nullptr : sizes.data()));
  if (!done || request.flushing) return done != 0;
  for (int i = 0; i < request.count; ++i) {
    if (std::cmp_equal(sizes[i], request.sizes[i])) continue;
    throw std::runtime_error{fmt::format(
        "rank {} sent {} bytes where {} were expected. Check that all ranks have the same options.",
        ends_.peer, sizes[i], request.sizes[i])};
  }
  if (ends_.sends || !net_.limits.force_flush) return true;
  request.flushing = true;
  require(net_.calls.finish().iflush(comm_, request.count, request.data.data(), sizes.data(),
                                     request.memories.data(), &request.handle));
  return request.handle == nullptr;
}

std::size_t Link::take_finished() {
  if (requests_.empty() || !test(requests_.front())) return 0;
  const Request& request = requests_.front();
  const auto count = static_cast<std::size_t>(request.count);
  for (std::size_t i = 0; i < count; ++i) profiler_.stop(request.steps[i].event);
  requests_.pop_front();
  return count;
}

}  // namespace fabscope::host
