// One NIC's part in a round of the test of every link.
#pragma once

#include "analysis/hosts/links/fabric.h"
#include "plugin/transport/transport.h"
#include "workloads/core/units.h"

namespace fabscope::links {

/// The flow that it sends, and the one that it receives. One that fails or stands still delivers
/// less, and stops nothing else.
class FlowEnds {
 public:
  FlowEnds(plugin::Transport& transport, int device, int rank, double line_rate);

  FlowEnds(const FlowEnds&) = delete;
  FlowEnds& operator=(const FlowEnds&) = delete;
  /// A registration goes before its connection, and its buffer after.
  ~FlowEnds() {
    in_.memory.reset();
    out_.memory.reset();
  }

  plugin::Handle listen(int label);
  void dial(int label, const plugin::Handle& handle);
  void connect();
  /// Returns the rate that arrived after the first quarter, and the packets that it sent.
  Delivery run(Seconds duration);

 private:
  static constexpr std::size_t depth = 8;

  /// Messages go round a window of buffers.
  struct Window {
    std::vector<std::byte> data{};
    std::unique_ptr<plugin::Memory> memory{};
    std::array<plugin::Completion, depth> completions{};
    std::size_t posted = 0, done = 0;
    bool has_failed = false;
  };

  /// Returns whether a message finished.
  template <typename Connection>
  bool progress(std::unique_ptr<Connection>& connection, Window& window);

  plugin::Transport& transport_;
  int device_, rank_;
  double line_rate_;
  std::uint32_t message_bytes_;
  int incoming_label_ = 0, outgoing_label_ = 0;
  std::unique_ptr<plugin::Listener> listener_;
  std::unique_ptr<plugin::Dialer> dialer_;
  Window in_, out_;
  std::unique_ptr<plugin::Receiver> receiver_;
  std::unique_ptr<plugin::Sender> sender_;
};

}  // namespace fabscope::links
