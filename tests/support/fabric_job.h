#pragma once

#include <string>

namespace fabscope::testing {

/// A workload file with each of the workloads that test the fabric by itself, briefly.
inline std::string every_fabric_workload(int ranks) {
  std::string text = "size = '20K'\nduration = '60ms'\nline-rate = '1G'\n";
  for (const char* phase :
       {"'throughput'\nbidirectional = true", "'bisection'\nload = '20%'", "'permutation'",
        "'all-pairs'\nduration = '10ms'", "'incast'\nroot = 1", "'burst'",
        "'load-search'\nsearch-trials = 2", "'convergence'\nflows = 2",
        "'latency'\nbackground = '10M'",
        "'tenants'\ntenants = 'shared'\nfirst = 'alltoall'\nsecond = 'flows'\nload = '50M'",
        "'failover'", "'soak'"}) {
    text += std::string{"[[phase]]\nworkload = "} + phase + "\n";
  }
  if (ranks >= 4) text += "[[phase]]\nworkload = 'tenants'\n";
  return text;
}

}  // namespace fabscope::testing
