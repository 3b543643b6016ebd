// The host backend against Open MPI's own collectives, both over TCP on loopback. Both sides are
// timed from the first rank's start to the last rank's end, with iterations back to back.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tests/bench/bench.h"
#include "workloads/collective.h"

namespace fabscope::bench {
namespace {

struct Case {
  Collective kind;
  int ranks;
  std::uint64_t mib;

  [[nodiscard]] std::string name() const { return std::string{name_of(kind)}; }
  [[nodiscard]] std::string size() const { return fmt::to_string(mib << 20); }
  [[nodiscard]] std::uint64_t iterations() const { return std::max<std::uint64_t>(8, 400 / mib); }
  [[nodiscard]] double busbw(double seconds) const {
    return static_cast<double>((mib << 20) * iterations()) * algo_factor(kind, ranks) / seconds /
           1e9;
  }
};

double ours(const Case& test) {
  return test.busbw(
      run_fabscope({test.name(), "--np", fmt::to_string(test.ranks), "--size", test.size(), "-w",
                    "5", "-n", fmt::to_string(test.iterations())})["job"]["jct_s"]);
}

double open_mpi(const Case& test, const Command& tuning) {
  return test.busbw(std::stod(output_of(testing::join(
      {{"mpirun", "--allow-run-as-root", "--oversubscribe", "-np", fmt::to_string(test.ranks)},
       {"--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"},
       {"--mca", "mpi_yield_when_idle", "1", "--mca", "coll_tuned_use_dynamic_rules", "1"},
       tuning,
       {testing::program("fabscope-bench-mpi"), test.name(), test.size(),
        fmt::to_string(test.iterations())}}))));
}

/// Tries one setting at a time, keeping the best of each.
Command best_tuning(const Case& test) {
  std::vector<Command> algorithms;
  // 0 is Open MPI's own choice. AllReduce: recursive doubling, ring, segmented ring, Rabenseifner.
  // AllToAll: linear, pairwise, linear with synchronization.
  for (const char* number : test.kind == Collective::allreduce
                                ? std::vector{"0", "3", "4", "5", "6"}
                                : std::vector{"0", "1", "2", "4"}) {
    algorithms.push_back({"--mca", "coll_tuned_" + test.name() + "_algorithm", number});
  }
  const std::vector<std::vector<Command>> settings{
      algorithms,
      {{"--bind-to", "none"}, {"--bind-to", "core:overload-allowed"}},
      {{},
       {"--mca", "btl_tcp_eager_limit", "1048576", "--mca", "btl_tcp_max_send_size", "1048576"}}};
  Command best;
  for (const std::vector<Command>& choices : settings) {
    std::pair<double, Command> winner{0, {}};
    for (const Command& choice : choices) {
      const Command tuning = testing::join({best, choice});
      winner = std::max(winner, {open_mpi(test, tuning) + open_mpi(test, tuning), tuning});
    }
    best = winner.second;
  }
  return best;
}

}  // namespace

void bench_collectives(int rounds, Results& results) {
  use_private_loopback();
  for (const Collective kind : {Collective::allreduce, Collective::alltoall}) {
    for (const int ranks : {2, 4}) {
      for (const std::uint64_t mib : {1, 4, 32}) {
        const Case test{kind, ranks, mib};
        const Command tuning = best_tuning(test);
        fmt::print(stderr, "Open MPI is fastest with: {}\n", fmt::join(tuning, " "));
        Samples own, peer;
        for (int round = 0; round < rounds; ++round) {
          own.push_back(ours(test));
          peer.push_back(open_mpi(test, tuning));
        }
        results.add(fmt::format("{}, {} ranks, {} MiB: {:.2f} / Open MPI's {:.2f} GB/s",
                                test.name(), ranks, mib, median(own), median(peer)),
                    ratios(own, peer), 2, 1.0);
      }
    }
  }
}

}  // namespace fabscope::bench
