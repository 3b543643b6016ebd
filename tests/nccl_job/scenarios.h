// What each scenario calls in one iteration.
#pragma once

#include "tests/nccl_job/operation.h"

namespace nccl_job {

/// Operations on one communicator. Several go between ncclGroupStart and ncclGroupEnd.
using Group = std::vector<Operation>;

struct Iteration {
  const Communicator& first;   ///< The world, unless --on-split says otherwise.
  const Communicator& second;  ///< The other one, if there are two.
  std::size_t bytes;
  int number;
  bool skip_self;
};

bool is_scenario(const std::string& name);
std::vector<Group> groups_of(const std::string& scenario, const Iteration& iteration);

}  // namespace nccl_job
