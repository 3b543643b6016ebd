#pragma once

#include "plugin/transport/verbs/port.h"

namespace fabscope::plugin {

/// What the other end needs to connect to a queue pair.
struct QueuePairAddress {
  ibv_gid gid;
  std::uint32_t number;
  std::uint32_t mtu;  ///< An `ibv_mtu`.
  std::uint16_t lid;
  std::uint8_t link_layer;
  std::uint8_t traffic_class;  ///< The sender's choice, which the receiver follows.
};

/// A reliable-connection queue pair with a completion queue of its own.
class QueuePair {
 public:
  struct Shape {
    std::uint32_t sends;
    std::uint32_t receives;
    int remote_access;  ///< What the peer may do to registered memory.
  };

  QueuePair(Port& port, const Shape& shape);

  [[nodiscard]] QueuePairAddress address(std::uint8_t traffic_class) const;
  void connect(const QueuePairAddress& peer, const TransportSettings& settings,
               std::string peer_name);

  void post(ibv_send_wr& request);
  void post(ibv_recv_wr& request);

  /// The next completions, valid until the next call. Throws on one that failed.
  std::span<const ibv_wc> poll();

  /// The most bytes that a send may carry inline.
  [[nodiscard]] std::uint32_t inline_bytes() const { return inline_bytes_; }
  [[nodiscard]] Port& port() const { return *port_; }

 private:
  void modify(ibv_qp_attr& attributes, int mask, const char* state);

  Port* port_;
  VerbsHandle<ibv_cq> completions_;
  VerbsHandle<ibv_qp> pair_;
  std::uint32_t inline_bytes_ = 0;
  std::string peer_name_;
  std::array<ibv_wc, 16> polled_{};
};

}  // namespace fabscope::plugin
