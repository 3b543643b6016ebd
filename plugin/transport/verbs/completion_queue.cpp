#include "plugin/transport/verbs/completion_queue.h"

#include <arpa/inet.h>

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

std::optional<std::span<const Done>> CompletionQueue::poll_plain() {
  std::array<ibv_wc, batch> found;
  const int count = ibv_poll_cq(get(), batch, found.data());
  if (count < 0) return std::nullopt;
  for (int i = 0; i < count; ++i) {
    const ibv_wc& one = found[i];
    polled_[i] = {one.wr_id,
                  one.status,
                  one.vendor_err,
                  (one.opcode & IBV_WC_RECV) != 0,
                  one.byte_len,
                  ntohl(one.imm_data),
                  -1};
  }
  return std::span{polled_}.first(count);
}

std::optional<std::span<const Done>> CompletionQueue::poll_stamped() {
  auto* queue = reinterpret_cast<ibv_cq_ex*>(get());
  ibv_poll_cq_attr nothing{};
  int status = ibv_start_poll(queue, &nothing);
  const bool has_started = status == 0;  // Only then may the poll be ended.
  std::size_t count = 0;
  while (status == 0) {
    Done& done = polled_[count++] = {queue->wr_id, queue->status};
    if (done.status != IBV_WC_SUCCESS) {
      done.vendor_error = ibv_wc_read_vendor_err(queue);
      break;
    }
    const ibv_wc_opcode opcode = ibv_wc_read_opcode(queue);
    done.is_receive = opcode & IBV_WC_RECV;
    if (done.is_receive) done.bytes = ibv_wc_read_byte_len(queue);
    if (opcode == IBV_WC_RECV_RDMA_WITH_IMM) done.immediate = ntohl(ibv_wc_read_imm_data(queue));
    done.stamp = static_cast<std::int64_t>(ibv_wc_read_completion_ts(queue) & stamp_mask_);
    if (count == batch) break;
    status = ibv_next_poll(queue);
  }
  if (has_started) ibv_end_poll(queue);
  if (status != 0 && status != ENOENT) return std::nullopt;
  return std::span{polled_}.first(count);
}

}  // namespace fabscope::plugin
