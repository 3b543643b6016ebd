// NCCL's own transports have the table of a net plugin, which its library does not export. A build
// that has kept its symbol table gives them away all the same.
#pragma once

#include "plugin/abi/any_net.h"

namespace fabscope::bench {

/// Whether this build has found an NCCL.
bool has_nccl_net();
/// Loads NCCL into this process. Throws if the table cannot be found.
abi::AnyNet nccl_net(bool verbs);

}  // namespace fabscope::bench
