#include "plugin/transport/verbs/adapter.h"

#include <fcntl.h>

#include "plugin/os/clock.h"

namespace fabscope::plugin {
namespace {

/// mlx5 claims 63 bits, but its own driver trusts only these.
constexpr std::uint64_t trusted_clock_bits = (std::uint64_t{1} << 41) - 1;

std::optional<std::uint64_t> read_ticks(ibv_context* context) {
  ibv_values_ex values{};
  values.comp_mask = IBV_VALUES_MASK_RAW_CLOCK;
  if (ibv_query_rt_values_ex(context, &values) != 0 ||
      !(values.comp_mask & IBV_VALUES_MASK_RAW_CLOCK)) {
    return std::nullopt;
  }
  // mlx4 and mlx5 put the whole count of ticks where the nanoseconds would go.
  return static_cast<std::uint64_t>(values.raw_clock.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(values.raw_clock.tv_nsec);
}

}  // namespace

std::shared_ptr<Adapter> Adapter::open(ibv_device& device) {
  VerbsHandle<ibv_context> context{verbs().open_device(&device)};
  if (!context) return nullptr;
  // Not through verbs.h's wrapper, whose fallback would need the library at link time.
  ibv_device_attr_ex limits{};
  const verbs_context* extended = verbs_get_ctx_op(context.get(), query_device_ex);
  if (!extended || extended->query_device_ex(context.get(), nullptr, &limits, sizeof limits) != 0) {
    limits = {};
    if (verbs().query_device(context.get(), &limits.orig_attr) != 0) return nullptr;
  }
  return std::make_shared<Adapter>(std::move(context), limits);
}

Adapter::Adapter(VerbsHandle<ibv_context> context, const ibv_device_attr_ex& limits)
    : context_{std::move(context)}, limits_{limits} {
  ::fcntl(context_->async_fd, F_SETFL, ::fcntl(context_->async_fd, F_GETFL) | O_NONBLOCK);
}

std::optional<DeviceClock> Adapter::clock() const {
  const std::uint64_t mask = limits_.completion_timestamp_mask & trusted_clock_bits;
  if (mask == 0 || limits_.hca_core_clock == 0) return std::nullopt;
  DeviceClock clock{nullptr, 1e3 * static_cast<double>(limits_.hca_core_clock), mask};
  if (read_ticks(context())) clock.read = [this] { return read_ticks(context()); };
  return clock;
}

Adapter::Trouble Adapter::trouble(int port, const ibv_cq* queue) {
  const std::scoped_lock lock{mutex_};
  for (ibv_async_event event{}; verbs().get_async_event(context(), &event) == 0;) {
    note(event);
    verbs().ack_async_event(&event);
  }
  Trouble found;
  if (const auto down = down_since_ns_.find(port); down != down_since_ns_.end()) {
    found.down_since_ns = down->second;
  }
  for (const ibv_cq* broken : {queue, static_cast<const ibv_cq*>(nullptr)}) {
    const auto failure = failures_.find(broken);
    if (failure != failures_.end()) found.failure = verbs().event_type_str(failure->second);
  }
  return found;
}

void Adapter::forget(const ibv_cq* queue) {
  const std::scoped_lock lock{mutex_};
  failures_.erase(queue);
}

void Adapter::note(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_PORT_ERR:
      down_since_ns_.try_emplace(event.element.port_num, monotonic_ns());
      break;
    case IBV_EVENT_PORT_ACTIVE: down_since_ns_.erase(event.element.port_num); break;
    case IBV_EVENT_DEVICE_FATAL: failures_.try_emplace(nullptr, event.event_type); break;
    case IBV_EVENT_CQ_ERR: failures_.try_emplace(event.element.cq, event.event_type); break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      failures_.try_emplace(event.element.qp->send_cq, event.event_type);
      break;
    default: break;
  }
}

}  // namespace fabscope::plugin
