// The benchmarks. Each compares within one run, in alternating rounds, and gives the spread.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "analysis/render/table.h"
#include "tests/support/process.h"
#include "workloads/core/operation.h"

namespace fabscope::bench {

using Samples = std::vector<double>;

double median(Samples samples);
/// Like "1.23 (1.10 to 1.31)": the median and the range.
std::string spread(const Samples& samples, int decimals);
/// Round by round.
Samples ratios(const Samples& ours, const Samples& theirs);

class Results {
 public:
  Results();

  /// Judges the median of `samples` against the limits that are given.
  void add(const std::string& what, const Samples& samples, int decimals,
           std::optional<double> at_least = std::nullopt,
           std::optional<double> at_most = std::nullopt);

  [[nodiscard]] std::string render() const { return table_.render(); }
  [[nodiscard]] bool all_met() const { return all_met_; }

 private:
  Table table_{4};
  bool all_met_ = true;
};

/// Runs the microbenchmarks that are registered with Google Benchmark in turn, and forgets them.
/// Returns the nanoseconds of an iteration by name, and the counters by theirs.
std::map<std::string, Samples> run_microbenchmarks(int rounds);

/// Standard output of a command that must succeed.
std::string output_of(const Command& command);
/// The JSON of `fabscope run ARGUMENTS`, on the host backend over TCP.
nlohmann::json run_fabscope(const Command& arguments);

/// Moves into a network namespace in which every program's loopback traffic uses CUBIC.
void use_private_loopback();

void bench_lab(int rounds, Results& results);
void bench_collective(Collective kind, int ranks, int rounds, Results& results);
void bench_reductions(int rounds, Results& results);
void bench_sockets(int rounds, Results& results);
void bench_stream(int rounds, Results& results);
void bench_verbs(int rounds, Results& results);
void bench_verbs_cost(int rounds, Results& results);
void bench_inspector(int rounds, Results& results);
void bench_sustained(int rounds, Results& results);
void bench_recorder(int rounds, Results& results);

}  // namespace fabscope::bench
