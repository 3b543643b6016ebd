#include "plugin/transport/verbs/completion_queue.h"

#include "plugin/error.h"

namespace fabscope::plugin {

void CompletionQueue::Release::operator()(ibv_cq* queue) const noexcept {
  guarded("close", [&] { adapter->forget(queue); });
  VerbsRelease{}(queue);
}

std::optional<CompletionQueue> CompletionQueue::create(const Port& port, std::uint32_t entries,
                                                       bool stamped) {
  ibv_context* context = port.adapter().context();
  ibv_cq* queue = nullptr;
  if (stamped) {
    // Raw ticks. The wall-clock form is on the NIC's PTP clock, which nothing need keep right.
    ibv_cq_init_attr_ex wish{};
    wish.cqe = entries;
    wish.wc_flags =
        IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    queue = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &wish));
  } else {
    queue = verbs().create_cq(context, static_cast<int>(entries), nullptr, nullptr, 0);
  }
  if (!queue) return std::nullopt;
  return CompletionQueue{queue, port.adapter(), stamped ? port.device().clock->mask : 0};
}

}  // namespace fabscope::plugin
