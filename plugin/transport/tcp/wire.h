// What the two ends of a TCP connection have in common.
#pragma once

#include <sys/socket.h>

#include "plugin/error.h"
#include "plugin/transport/clear_to_send.h"
#include "plugin/transport/socket.h"

namespace fabscope::plugin {

/// A whole cache line, as a CTS is whole lines. The kernel packs what a thread sends into the
/// same pages, and copies several percent faster while the data stays aligned in them.
struct alignas(64) PieceHeader {
  Target target;
  std::uint32_t message_bytes;
  std::uint32_t offset;
  std::uint32_t bytes;
};

inline std::unique_ptr<Memory> register_host(const MemoryRange& range) {
  if (!range.on_gpu) return std::make_unique<Memory>(false);
  throw Error{abi::Result::invalid_usage,
              "the TCP transport cannot reach GPU memory. Use the verbs transport for GPUDirect."};
}

/// A socket stands in for a queue pair. Both ends number it by the port that its data comes from,
/// since all of a connection's sockets go to one port, which is its `peer_number`.
inline ConnectionFacts with_ports(ConnectionFacts facts, const std::vector<Socket>& sockets,
                                  bool sends) {
  facts.queue_pairs.reserve(sockets.size());
  for (const Socket& socket : sockets) {
    Address peer{};
    socklen_t size = sizeof peer;
    ::getpeername(socket.descriptor(), &peer.any, &size);
    const int own_port = ntohs(socket.local_address().v4.sin_port);
    const int peer_port = ntohs(peer.v4.sin_port);
    facts.queue_pairs.push_back({sends ? own_port : peer_port, sends ? peer_port : own_port});
  }
  return facts;
}

}  // namespace fabscope::plugin
