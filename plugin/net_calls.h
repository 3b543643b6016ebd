#pragma once

#include "plugin/abi/net.h"

namespace fabscope::plugin {

/// The table of net ABI `version` for our own transports; null unless it is 9 to 12.
void* own_net_table(int version);

/// Its parts. All but `accept` and `close_listen` work on any Comm, whatever its transport.
extern const abi::AcceptAndRegister net_setup;
extern const abi::PostV9 net_post_v9;
extern const abi::PostV10 net_post;
extern const abi::FinishAndClose net_finish;

}  // namespace fabscope::plugin
