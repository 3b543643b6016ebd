// The two ends of a verbs connection. wire.h has their protocol.
#pragma once

#include "plugin/transport/socket.h"
#include "plugin/transport/verbs/wire.h"

namespace fabscope::plugin {

/// `Proposal::depth` for this port's settings.
std::uint32_t qp_depth(const Port& port);
QueuePairs::Shape sending_shape(std::uint32_t qps, std::uint32_t depth);
QueuePairs::Shape receiving_shape(std::uint32_t qps, std::uint32_t depth);

/// Both take connected queue pairs and the set-up socket. The sender confirms the connection on
/// that. A send completes when the peer has acknowledged it.
std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, QueuePairs qps,
                                          std::uint32_t depth, Socket socket);
std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, QueuePairs qps,
                                              std::uint32_t depth, Confirmation ring,
                                              Socket socket);

}  // namespace fabscope::plugin
