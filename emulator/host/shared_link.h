// Links inside a host. A FIFO in shared memory, or between GPUs over NVLink, leads to the receiver
// or to the rank that relays for the sender. Nothing of it is recorded.
#pragma once

#include "emulator/host/link.h"

namespace fabscope::host {

/// The reading end of a FIFO, which owns its memory.
class Fifo {
 public:
  struct Entry {
    Buffer buffer;
    void* task;
  };
  struct Control;

  /// Sends the handle to the link's sender.
  Fifo(const LinkContext& context, const LinkId& link);

  /// The entry that has `skipped` before it, if it has been written.
  [[nodiscard]] std::optional<Entry> peek(std::size_t skipped = 0) const;
  void pop();
  [[nodiscard]] int allocation() const { return slots_.allocation; }

 private:
  std::shared_ptr<Control> control_;
  Buffer slots_;
};

std::unique_ptr<Link> make_shared_sender(const LinkContext& context, const LinkId& link);
std::unique_ptr<Link> make_shared_receiver(const LinkContext& context, const LinkId& link);

/// Sends another rank's messages out of this rank's NIC, as NCCL's proxy does under PXN. They are
/// recorded here, with their true origin.
class Relay {
 public:
  Relay(const LinkContext& context, const LinkId& link);

  /// Returns whether anything happened.
  bool progress();

 private:
  Profiler& profiler_;
  LinkId id_;
  Fifo fifo_;
  std::unique_ptr<Link> out_;
  bool is_connected_ = false;
  FlowEvents events_;
  std::size_t in_flight_ = 0;
};

}  // namespace fabscope::host
