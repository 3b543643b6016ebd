#pragma once

#include "emulator/host/handles.h"
#include "emulator/host/memory.h"
#include "emulator/host/net.h"
#include "emulator/rank_faults.h"

namespace fabscope::host {

/// What a rank's links work with.
struct LinkContext {
  Net& net;
  Handles& handles;
  Memory& memory;
  Profiler& profiler;
  RankFaults& faults;
};

/// The profiler's events for a flow.
struct FlowEvents {
  void* task = nullptr;
  void* proxy_operation = nullptr;
};

/// This rank's end of one direction between two ranks. It connects on first use.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// Takes the connection a step further, and returns whether it stands.
  virtual bool connect() = 0;

  /// Makes an allocation ready for transfers, unless that is done.
  virtual void prepare(int /*allocation*/) {}
  virtual void forget(int /*allocation*/) noexcept {}

  /// Posts one send, or one grouped receive. False means "ask again".
  virtual bool post(std::span<const Buffer> buffers, const FlowEvents& events, int first_step) = 0;
  /// How many buffers the oldest request had, if it is done; else 0.
  virtual std::size_t take_finished() = 0;
  [[nodiscard]] virtual std::size_t max_group() const { return 1; }

 protected:
  static void require_size(const LinkId& link, std::size_t sent, std::size_t expected);
};

// Through the net plugin.
std::unique_ptr<Link> make_net_sender(const LinkContext& context, const LinkId& link, int device);
/// `caller` is the rank that will connect: the sender, or its relay.
std::unique_ptr<Link> make_net_receiver(const LinkContext& context, const LinkId& link, int caller);

}  // namespace fabscope::host
