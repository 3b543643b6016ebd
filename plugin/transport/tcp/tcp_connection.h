// A TCP connection is one or more sockets, called lanes. A message is cut into at most one piece
// per lane, each behind a header that names its place. Offers, and receipts for pieces that were
// lent, travel back on the first lane.
#pragma once

#include <vector>

#include "plugin/transport/socket.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// A send completes when the kernel has taken its last byte, which may be before it has left. With
/// `lends`, large pieces go by reference, and complete when the receiver has read them.
std::unique_ptr<Sender> make_tcp_sender(const ConnectionFacts& facts, std::vector<Socket> lanes,
                                        bool lends);
std::unique_ptr<Receiver> make_tcp_receiver(const ConnectionFacts& facts,
                                            std::vector<Socket> lanes);

}  // namespace fabscope::plugin
