// A TCP connection is one or more sockets. A message is cut into at most one piece per socket, each
// behind a header that names its place. Clear-to-send messages travel back on the first socket.
#pragma once

#include <vector>

#include "plugin/transport/socket.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// A send completes when the kernel has taken its last byte, which may be before it has left.
std::unique_ptr<Sender> make_tcp_sender(const ConnectionFacts& facts, std::vector<Socket> flows);
std::unique_ptr<Receiver> make_tcp_receiver(const ConnectionFacts& facts,
                                            std::vector<Socket> flows);

}  // namespace fabscope::plugin
