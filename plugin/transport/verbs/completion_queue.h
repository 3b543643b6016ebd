#pragma once

#include <arpa/inet.h>

#include <cerrno>

#include "plugin/transport/verbs/port.h"

namespace fabscope::plugin {

/// A work request that has succeeded.
struct Done {
  /// In the id of every receive request, and of no other. That spares asking for the opcode.
  static constexpr std::uint64_t receive_bit = std::uint64_t{1} << 63;

  [[nodiscard]] bool is_receive() const { return (id & receive_bit) != 0; }

  std::uint64_t id;
  std::int64_t stamp;           ///< In the NIC's ticks, or -1.
  std::uint32_t bytes = 0;      ///< Of a write that was received,
  std::uint32_t immediate = 0;  ///< and its immediate.
};

class CompletionQueue {
 public:
  /// Empty, with `errno` set, if the device refuses. `stamped` takes a port with a clock.
  static std::optional<CompletionQueue> create(const Port& port, std::uint32_t entries,
                                               bool stamped);

  [[nodiscard]] ibv_cq* get() const { return queue_.get(); }
  [[nodiscard]] bool is_stamped() const { return stamp_mask_ != 0; }

  struct Failure : std::exception {
    explicit Failure(ibv_wc_status status = IBV_WC_SUCCESS, std::uint32_t vendor_error = 0)
        : status{status}, vendor_error{vendor_error} {}

    ibv_wc_status status;  ///< Success if the queue itself cannot be read.
    std::uint32_t vendor_error;
  };

  /// Gives the next completions to `take`, and returns how many. It throws a Failure.
  template <std::invocable<const Done&> Take>
  int poll(Take take) {
    return is_stamped() ? poll_stamped(take) : poll_plain(take);
  }

 private:
  static constexpr int batch = 16;

  struct EndPoll {
    void operator()(ibv_cq_ex* queue) const noexcept { ibv_end_poll(queue); }
  };
  struct Release {
    Adapter* adapter;
    void operator()(ibv_cq* queue) const noexcept;
  };

  CompletionQueue(ibv_cq* queue, Adapter& adapter, std::uint64_t stamp_mask)
      : queue_{queue, {&adapter}}, stamp_mask_{stamp_mask} {}

  template <typename Take>
  int poll_plain(Take take) {
    std::array<ibv_wc, batch> found;
    const int count = ibv_poll_cq(get(), batch, found.data());
    if (count < 0) throw Failure{};
    for (const ibv_wc& one : std::span{found}.first(count)) {
      if (one.status != IBV_WC_SUCCESS) throw Failure{one.status, one.vendor_err};
      take(Done{one.wr_id, -1, one.byte_len, ntohl(one.imm_data)});
    }
    return count;
  }

  template <typename Take>
  int poll_stamped(Take take) {
    auto* queue = reinterpret_cast<ibv_cq_ex*>(get());
    ibv_poll_cq_attr nothing{};
    int status = ibv_start_poll(queue, &nothing);
    int count = 0;
    if (status == 0) {
      // Only a poll that has started may be ended, and it must be.
      const std::unique_ptr<ibv_cq_ex, EndPoll> end{queue};
      do {
        if (queue->status != IBV_WC_SUCCESS) {
          throw Failure{queue->status, ibv_wc_read_vendor_err(queue)};
        }
        Done done{queue->wr_id,
                  static_cast<std::int64_t>(ibv_wc_read_completion_ts(queue) & stamp_mask_)};
        if (done.is_receive()) {
          done.bytes = ibv_wc_read_byte_len(queue);
          done.immediate = ntohl(ibv_wc_read_imm_data(queue));
        }
        take(done);
      } while (++count < batch && (status = ibv_next_poll(queue)) == 0);
    }
    if (status != 0 && status != ENOENT) throw Failure{};
    return count;
  }

  std::unique_ptr<ibv_cq, Release> queue_;
  std::uint64_t stamp_mask_;
};

}  // namespace fabscope::plugin
