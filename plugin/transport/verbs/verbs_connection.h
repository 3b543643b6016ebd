// A verbs connection is one queue pair. The receiver SENDs an offer with its buffers' addresses
// and keys; each message is then one RDMA WRITE whose immediate names the buffer. So the peer can
// write to registered receive buffers and to nothing else.
#pragma once

#include "plugin/transport/socket.h"
#include "plugin/transport/verbs/queue_pair.h"

namespace fabscope::plugin {

inline constexpr QueuePair::Shape sending_shape{max_sends, max_receives, 0};
/// An offer's completion can lag its receive's, so there is room for twice as many.
inline constexpr QueuePair::Shape receiving_shape{2 * max_receives, max_sends,
                                                  IBV_ACCESS_REMOTE_WRITE};

/// Both take a connected queue pair, and the set-up socket, whose closing shows that the peer has
/// gone: an idle queue pair would never tell. A send completes when the peer has acknowledged it.
std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, QueuePair pair,
                                          Socket socket);
std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, QueuePair pair,
                                              Socket socket, const TransportSettings& settings);

}  // namespace fabscope::plugin
