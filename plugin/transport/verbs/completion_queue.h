#pragma once

#include "plugin/transport/verbs/port.h"

namespace fabscope::plugin {

/// A work completion. If it failed, only the first three members hold.
struct Done {
  std::uint64_t id;
  ibv_wc_status status;
  std::uint32_t vendor_error;
  bool is_receive;
  std::uint32_t bytes;      ///< Of a receive.
  std::uint32_t immediate;  ///< Of a write that was received.
  std::int64_t stamp;       ///< In the NIC's ticks, or -1.
};

class CompletionQueue {
 public:
  /// Empty, with `errno` set, if the device refuses. `stamped` takes a port with a clock.
  static std::optional<CompletionQueue> create(const Port& port, std::uint32_t entries,
                                               bool stamped);

  [[nodiscard]] ibv_cq* get() const { return queue_.get(); }
  [[nodiscard]] bool is_stamped() const { return stamp_mask_ != 0; }

  /// The next completions, valid until the next call. Empty if the queue itself has failed.
  std::optional<std::span<const Done>> poll() {
    return is_stamped() ? poll_stamped() : poll_plain();
  }

 private:
  static constexpr std::size_t batch = 16;

  struct Release {
    Adapter* adapter;
    void operator()(ibv_cq* queue) const noexcept;
  };

  CompletionQueue(ibv_cq* queue, Adapter& adapter, std::uint64_t stamp_mask)
      : queue_{queue, {&adapter}}, stamp_mask_{stamp_mask} {}
  std::optional<std::span<const Done>> poll_plain();
  std::optional<std::span<const Done>> poll_stamped();

  std::unique_ptr<ibv_cq, Release> queue_;
  std::uint64_t stamp_mask_;
  std::array<Done, batch> polled_{};
};

}  // namespace fabscope::plugin
