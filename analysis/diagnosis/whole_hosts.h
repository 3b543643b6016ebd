// One host is a smaller cause than many of its ports or ranks, each with a fault of its own.
#pragma once

#include "analysis/diagnosis/inference.h"

namespace fabscope::causes {

/// `cables` come best first. If the best is one of many on a host, and that host stands out among
/// hosts and switches, returns those with their cables' fits joined, the best first.
std::optional<std::vector<Fit>> fits_of_hosts(const std::vector<Fit>& cables,
                                              const Context& context);

/// Makes one of those that have one cause on many ranks of a host, and words all that are a host's.
Candidates join_by_host(Candidates candidates, const Places& places);

}  // namespace fabscope::causes
