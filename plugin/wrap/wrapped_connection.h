// A connection of another net plugin, as one of our own transports'.
#pragma once

#include "plugin/abi/net.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// The part of its table that is the same in all versions, but for how v9 posts.
struct InnerCalls {
  abi::AcceptAndRegister setup;
  abi::PostV9 post_v9;
  abi::PostV10 post;  ///< Null in v9.
  abi::FinishAndClose finish;
};

/// Throws its result on, in silence: the plugin has given its own warning.
void pass_on(abi::Result result);

/// Both close `comm` when they are destroyed. `calls` must outlive them.
std::unique_ptr<Sender> wrap_sender(const ConnectionFacts& facts, const InnerCalls& calls,
                                    void* comm);
std::unique_ptr<Receiver> wrap_receiver(const ConnectionFacts& facts, const InnerCalls& calls,
                                        void* comm);

}  // namespace fabscope::plugin
