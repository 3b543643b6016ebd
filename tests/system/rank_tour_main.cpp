// fabscope-rank-tour BACKEND DIR: the emulator, with the tour of `Rank` as its workload.
#include <nlohmann/json.hpp>

#include "emulator/session.h"
#include "tests/support/rank_tour.h"

namespace {

using namespace fabscope;

class Tour final : public Workload {
  Task run(Rank& rank) const override { return testing::tour(rank); }
  [[nodiscard]] Bytes memory_per_rank() const override { return {4 << 20}; }
  [[nodiscard]] nlohmann::ordered_json describe() const override { return {{"workload", "tour"}}; }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  World world;
  Job job{"sendrecv", {}, Cluster{world.hosts()}};
  job.backend = argv[1];
  job.memory = "host";
  job.transport = "tcp";
  job.workloads.front() = std::make_unique<Tour>();
  return run_session(world, job, {argv[2]});
} catch (...) {
  return 1;
}
