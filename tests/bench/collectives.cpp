// The host backend against Open MPI's own collectives, both over TCP on loopback. Both sides are
// timed from the first rank's start to the last rank's end, with iterations back to back.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "tests/bench/bench.h"
#include "workloads/core/collective.h"

namespace fabscope::bench {
namespace {

struct Point {
  std::uint64_t bytes;
  int iterations;
};

constexpr std::array<Point, 3> points{{{1 << 20, 150}, {4 << 20, 40}, {32 << 20, 6}}};
constexpr int warmups = 5;

/// Seconds per iteration, by point.
using Times = std::array<double, points.size()>;

struct Case {
  Collective kind;
  int ranks;

  [[nodiscard]] std::string name() const { return std::string{name_of(kind)}; }
  [[nodiscard]] bool is_allreduce() const { return kind == Collective::allreduce; }
};

Times ours(const Case& test) {
  const ScratchFolder folder;
  const std::string path = folder.path() / "job.toml";
  std::ofstream job{path};
  for (const Point& point : points) {
    job << fmt::format(
        "[[phase]]\nname = 'p{0}'\nworkload = '{1}'\nsize = {0}\niters = {2}\nwarmup_iters = {3}\n"
        "datatype = '{4}'\ncheck = 0\n",
        point.bytes, test.name(), point.iterations, warmups,
        test.is_allreduce() ? "float" : "int8");
  }
  job.close();
  const auto report = run_fabscope({path, "--np", fmt::to_string(test.ranks)});
  Times times{};
  for (std::size_t i = 0; i < points.size(); ++i) {
    times[i] = report["phases"][i]["jct_s"].get<double>() / points[i].iterations;
  }
  return times;
}

using Tunings = std::array<Command, points.size()>;

/// Runs each point with its tuning, and those that have the same one together.
Times open_mpi(const Case& test, const Tunings& tunings) {
  std::map<Command, std::vector<std::size_t>> runs;
  for (std::size_t i = 0; i < points.size(); ++i) runs[tunings[i]].push_back(i);
  Times times{};
  for (const auto& [tuning, indices] : runs) {
    Command command = testing::join(
        {{"mpirun", "--allow-run-as-root", "--oversubscribe", "-np", fmt::to_string(test.ranks)},
         {"--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"},
         {"--mca", "coll_tuned_use_dynamic_rules", "1"},
         tuning,
         {testing::program("fabscope-bench-mpi"), test.name(), fmt::to_string(warmups)}});
    for (const std::size_t i : indices) {
      command.push_back(fmt::to_string(points[i].bytes));
      command.push_back(fmt::to_string(points[i].iterations));
    }
    std::istringstream seconds{output_of(command)};
    for (const std::size_t i : indices) seconds >> times[i];
  }
  return times;
}

/// The settings to try, each with its choices. The first choices are where the search starts.
std::vector<std::vector<Command>> settings_for(const Case& test) {
  std::vector<Command> algorithms;
  // 0 is Open MPI's own choice. AllReduce: linear, reduce and broadcast, recursive doubling, ring,
  // segmented ring, Rabenseifner. AllToAll: linear, pairwise, Bruck, linear with synchronization.
  for (int number = 0; number <= (test.is_allreduce() ? 6 : 4); ++number) {
    algorithms.push_back(
        {"--mca", "coll_tuned_" + test.name() + "_algorithm", fmt::to_string(number)});
  }
  std::vector<Command> waits{{"--mca", "mpi_yield_when_idle", "1"}};
  if (std::cmp_less_equal(test.ranks, std::thread::hardware_concurrency())) {
    waits.push_back({"--mca", "mpi_yield_when_idle", "0"});
  }
  return {algorithms,
          {{"--bind-to", "core:overload-allowed"}, {"--bind-to", "none"}},
          {{"--mca", "btl_tcp_eager_limit", "1048576", "--mca", "btl_tcp_max_send_size", "1048576"},
           {}},
          waits};
}

/// Tries one setting at a time, and keeps each point's fastest choice.
Tunings best_tunings(const Case& test) {
  const std::vector<std::vector<Command>> settings = settings_for(test);
  using Choices = std::array<std::array<std::size_t, 4>, points.size()>;
  const auto tunings_of = [&](const Choices& choices) {
    Tunings tunings;
    for (std::size_t i = 0; i < points.size(); ++i) {
      for (std::size_t setting = 0; setting < settings.size(); ++setting) {
        tunings[i] = testing::join({tunings[i], settings[setting][choices[i][setting]]});
      }
    }
    return tunings;
  };
  Choices best{};
  Times minimum = open_mpi(test, tunings_of(best));
  for (std::size_t setting = 0; setting < settings.size(); ++setting) {
    for (std::size_t choice = 1; choice < settings[setting].size(); ++choice) {
      Choices tried = best;
      for (auto& each : tried) each[setting] = choice;
      const Times times = open_mpi(test, tunings_of(tried));
      for (std::size_t i = 0; i < points.size(); ++i) {
        if (times[i] < minimum[i]) std::tie(minimum[i], best[i]) = std::tie(times[i], tried[i]);
      }
    }
  }
  return tunings_of(best);
}

void compare(const Case& test, int rounds, Results& results) {
  const Tunings tunings = best_tunings(test);
  std::array<Samples, points.size()> own, peer;
  const auto keep = [](auto& all, const Times& times) {
    for (std::size_t i = 0; i < points.size(); ++i) all[i].push_back(times[i] * 1e6);
  };
  for (int round = 0; round < rounds; ++round) {
    keep(own, ours(test));
    keep(peer, open_mpi(test, tunings));
  }
  for (std::size_t i = 0; const Point& point : points) {
    fmt::print(stderr, "Open MPI is fastest with: {}\n", fmt::join(tunings[i], " "));
    results.add(
        fmt::format("{}, {} ranks, {}: {:.1f} us / Open MPI's {:.1f} us", test.name(), test.ranks,
                    to_text(Bytes{point.bytes}), median(own[i]), median(peer[i])),
        ratios(peer[i], own[i]), 2, 1);
    ++i;
  }
}

}  // namespace

void bench_collective(Collective kind, int ranks, int rounds, Results& results) {
  use_private_loopback();
  compare({kind, ranks}, rounds, results);
}

}  // namespace fabscope::bench
