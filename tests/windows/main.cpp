// Records a long job through the real recorder, and prints its start as a Unix time.
//
//   fabscope-long-job DIR RANKS CALLS KEEP [late|slow_link:RANK:START_S]...
//
// With DIR alone, it seals that.
#include <fmt/format.h>

#include <bit>

#include "analysis/trace/seal.h"
#include "tests/windows/dictated_job.h"
#include "workloads/core/units.h"
#include "workloads/input/text.h"

int main(int count, char** words) try {
  using fabscope::testing::DictatedJob;
  using Fault = DictatedJob::Fault;
  const std::vector<std::string> all{words + 1, words + count};
  if (all.size() == 1) return fabscope::trace::seal_all(all[0]).empty() ? 0 : 1;
  DictatedJob job{all.at(0), std::stoi(all.at(1)), std::stoll(all.at(2))};
  job.keep = fabscope::parse_size(all.at(3)).count;
  job.ring_records = std::min(job.ring_records, std::bit_floor(job.keep / 2048));
  for (std::size_t i = 4; i < all.size(); ++i) {
    const std::vector<std::string> parts = fabscope::split(all[i], ':');
    job.faults.push_back({parts.at(0) == "late" ? Fault::late : Fault::slow_link,
                          std::stoi(parts.at(1)), std::stod(parts.at(2))});
  }
  for (int rank = 0; rank < job.ranks; ++rank) job.record(rank);
  fmt::print("{:.3f}\n", job.unix_s(0));
} catch (const std::exception& error) {
  fmt::print(stderr, "fabscope-long-job: {}\n", error.what());
  return 2;
}
