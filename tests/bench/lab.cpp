// How close four hosts, and two hosts of four rails, come to a known line rate.
#include "launch/lab/lab.h"

#include "tests/bench/bench.h"

namespace fabscope::bench {

void bench_lab(int rounds, Results& results) {
  // The links stand still while a hypervisor stops a CPU, so such a run is made again.
  const auto run = [](const Command& workload) {
    for (int attempts = 1;; ++attempts) {
      nlohmann::json report = run_fabscope(
          testing::join({workload, {"--np", "4", "--lab", "1G", "--size", "32M", "-n", "10"}}));
      if (report["setup"]["stolen_s"] < 0.05 || attempts == 10) return report;
    }
  };
  const auto percent = [](const nlohmann::json& report) {
    return 100 * report["collectives"][0]["busbw_gbytes_per_s"].get<double>() / 0.125;
  };
  Samples allreduce, alltoall, ratio, rails;
  for (int round = 0; round < rounds; ++round) {
    allreduce.push_back(percent(run({"allreduce"})));
    alltoall.push_back(percent(run({"alltoall"})));
    ratio.push_back(run({"allreduce", "--compute", "200ms"})["job"]["jct_ratio"]);
    const nlohmann::json on_rails = run_fabscope(
        {"allreduce", "--np", "8", "--ranks-per-host", "4", "--lab", "100M", "--size", "8M"});
    rails.push_back(100 * on_rails["collectives"][0]["line_rate_fraction"].get<double>());
  }
  // With one burst free in each iteration.
  const auto ceiling = [](double bytes) {
    return 100 * bytes / (bytes - static_cast<double>(Lab::burst.count));
  };
  results.add("lab AllReduce BusBW, % of line rate", allreduce, 1, 97, ceiling(1.5 * (32 << 20)));
  results.add("lab AllToAll BusBW, % of line rate", alltoall, 1, 94, ceiling(0.75 * (32 << 20)));
  results.add("lab AllReduce with 200 ms compute, JCT ratio", ratio, 3, std::nullopt, 1.02);
  results.add("lab AllReduce on rails, % of line rate", rails, 1, 90, ceiling(1.75 * (2 << 20)));
}

}  // namespace fabscope::bench
