#pragma once

#include <numeric>

#include "tests/system/fixture.h"
#include "tests/windows/dictated_job.h"

namespace fabscope::testing {

/// Five minutes of a job, of which a rank keeps a twentieth.
class LongJob : public Programs {
 protected:
  using Fault = DictatedJob::Fault;

  void record() const {
    for (int rank = 0; rank < job.ranks; ++rank) job.record(rank);
  }

  [[nodiscard]] Json analyze(const Command& flags = {}) const {
    const Finished done = fabscope(join({{"analyze", out, "--json"}, flags}));
    if (done.status != 0) throw std::runtime_error{done.err + done.out};
    return Json::parse(done.out);
  }

  static std::int64_t sum_of(const std::vector<std::int64_t>& values) {
    return std::reduce(values.begin(), values.end());
  }

  DictatedJob job{
      .folder = out, .calls = 60'000, .slower = 10, .keep = 2 << 20, .ring_records = 2048};
};

}  // namespace fabscope::testing
