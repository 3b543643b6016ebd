#pragma once

#include "plugin/transport/verbs/completion_queue.h"

namespace fabscope::plugin {

/// What the other end needs to connect to a set of queue pairs.
struct QueuePairsAddress {
  GidBytes gid;
  std::uint32_t mtu;  ///< An `ibv_mtu`.
  std::uint16_t lid;
  std::uint8_t link_layer;
  bool has_options;
  ibv_ece options;
  std::uint32_t count;
  std::array<std::uint32_t, max_queue_pairs> numbers;
};

/// The reliable queue pairs to one peer, and their completion queue.
class QueuePairs {
 public:
  struct Depth {
    std::uint32_t sends;
    std::uint32_t receives;
  };
  struct Shape {
    std::uint32_t count;
    Depth first;
    Depth others;
    std::uint32_t completions;  ///< The most that can be waiting.
    int remote_access;          ///< What the peer may do to registered memory.
    bool stamped;               ///< A wish, which the device may refuse.
  };
  struct Service {
    std::uint8_t traffic_class;
    std::uint8_t level;
  };

  QueuePairs(Port& port, const Shape& shape);

  [[nodiscard]] QueuePairsAddress address() const;
  void connect(const QueuePairsAddress& peer, Service service, std::string peer_name);
  /// Only once connected. Fills in all that the queue pairs know.
  [[nodiscard]] ConnectionFacts facts(ConnectionFacts known) const;

  void post(std::uint32_t qp, ibv_send_wr& request) {
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(pairs_[qp].get(), &request, &refused))
      fail_to_post("send", error);
  }
  /// Each write with immediate uses up one receive request, which needs no buffer. Its id is the
  /// queue pair, with `Done::receive_bit`.
  void post_receive(std::uint32_t qp) {
    ibv_recv_wr request{qp | Done::receive_bit, nullptr, nullptr, 0};
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(pairs_[qp].get(), &request, &refused))
      fail_to_post("receive", error);
  }
  /// Gives the next completions to `take`, and returns how many. Throws on one that failed.
  template <std::invocable<const Done&> Take>
  int poll(Take take) try {
    return completions_->poll(take);
  } catch (const CompletionQueue::Failure& failure) {
    fail_to_poll(failure);
  }

  /// Throws "PORT: `what`", with the peer and whatever the device has reported.
  [[noreturn]] void fail(const std::string& what, const std::string& advice) const;
  [[nodiscard]] Adapter::Trouble trouble() const;

  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(pairs_.size()); }
  [[nodiscard]] std::int32_t number(std::uint32_t qp) const { return pairs_[qp]->qp_num; }
  /// The most bytes that a send may carry inline.
  [[nodiscard]] std::uint32_t inline_bytes() const { return inline_bytes_; }
  /// Why there are no stamps, although they were wished for.
  [[nodiscard]] const std::string& stamps_refusal() const { return stamps_refusal_; }
  [[nodiscard]] Port& port() const { return *port_; }

 private:
  /// Returns what the device refused, with `errno` set; null if nothing.
  const char* create(const Shape& shape, bool stamped);
  [[noreturn]] void fail_to_post(const char* what, int error) const;
  [[noreturn]] void fail_to_poll(const CompletionQueue::Failure& failure) const;
  [[nodiscard]] ibv_ah_attr path_to(const QueuePairsAddress& peer, Service service) const;
  void modify(ibv_qp& pair, ibv_qp_attr& attributes, int mask, const char* state) const;

  Port* port_;
  std::optional<CompletionQueue> completions_;
  std::vector<VerbsHandle<ibv_qp>> pairs_;
  std::uint32_t inline_bytes_ = 0;
  std::string stamps_refusal_;
  std::string peer_name_ = "a peer";
  std::vector<QueuePairFacts> facts_;
  int traffic_class_ = -1;
  bool local_ = false;
};

}  // namespace fabscope::plugin
