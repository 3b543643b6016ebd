// Sends pages by reference. On loopback the receiver then copies straight from the sender's buffer,
// which halves the copying. So the buffer must stay as it is until the receiver has read it.
#pragma once

#include "plugin/transport/socket.h"

namespace fabscope::plugin {

/// Like `Socket::write`, for data that more will follow. Where the kernel cannot take these pages
/// by reference, it copies them.
std::size_t lend(Socket& socket, std::span<std::byte> data);

}  // namespace fabscope::plugin
