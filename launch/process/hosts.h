// The hosts that a command is to use, for those that start something on each in turn.
#pragma once

#include "analysis/hosts/listed_host.h"
#include "workloads/input/options.h"

namespace fabscope {

/// Those of --hostfile or --host, each once, or else of the Slurm job that we are in. Empty if
/// there is none of these. Throws InputError.
std::vector<ListedHost> read_hosts(const Options& flags);

/// Open MPI's form. A host that is named again gets more slots. Throws InputError.
std::vector<ListedHost> parse_host_file(std::string_view text);

}  // namespace fabscope
