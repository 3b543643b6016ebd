// The two ends of a verbs connection. wire.h has their protocol.
#pragma once

#include "plugin/transport/socket.h"
#include "plugin/transport/verbs/wire.h"

namespace fabscope::plugin {

/// `Proposal::depth` for this port's settings.
std::uint32_t lane_depth(const Port& port);
Lanes::Shape sending_shape(std::uint32_t lanes, std::uint32_t depth);
Lanes::Shape receiving_shape(std::uint32_t lanes, std::uint32_t depth);

/// Both take connected lanes and the set-up socket. The sender confirms the connection on that. A
/// send completes when the peer has acknowledged it.
std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, Lanes lanes,
                                          std::uint32_t depth, Socket socket);
std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, Lanes lanes,
                                              std::uint32_t depth, Confirmation ring,
                                              Socket socket);

}  // namespace fabscope::plugin
