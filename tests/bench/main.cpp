#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "launch/lab/lab.h"
#include "tests/bench/bench.h"
#include "workloads/job/flags.h"

namespace fabscope::bench {

double median(Samples samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::string spread(const Samples& samples, int decimals) {
  const auto [low, high] = std::ranges::minmax(samples);
  return fmt::format("{0:.{3}f} ({1:.{3}f} to {2:.{3}f})", median(samples), low, high, decimals);
}

Samples ratios(const Samples& ours, const Samples& theirs) {
  Samples result(ours.size());
  std::ranges::transform(ours, theirs, result.begin(), std::divides{});
  return result;
}

Results::Results() { table_.add_row({"", "median (range)", "target", ""}); }

void Results::add(const std::string& what, const Samples& samples, int decimals,
                  std::optional<double> at_least, std::optional<double> at_most) {
  const double value = median(samples);
  const bool met = value >= at_least.value_or(value) && value <= at_most.value_or(value);
  all_met_ &= met;
  std::string target;
  if (at_least) target = fmt::format(">= {:.4g}", *at_least);
  if (at_most) target += fmt::format("{}<= {:.5g}", at_least ? ", " : "", *at_most);
  table_.add_row({what, spread(samples, decimals), target,
                  target.empty() ? ""
                  : met          ? "met"
                                 : "MISSED"});
  fmt::print(stderr, "{}: {}\n", what, spread(samples, decimals));
}

std::map<std::string, Samples> run_microbenchmarks(int rounds) {
  struct Collector : benchmark::BenchmarkReporter {
    bool ReportContext(const Context& /*context*/) override { return true; }
    void ReportRuns(const std::vector<Run>& runs) override {
      for (const Run& run : runs) {
        samples[run.run_name.function_name].push_back(run.GetAdjustedRealTime());
        for (const auto& [name, counter] : run.counters) samples[name].push_back(counter);
      }
    }
    std::map<std::string, Samples> samples;
  } collector;
  for (int round = 0; round < rounds; ++round) benchmark::RunSpecifiedBenchmarks(&collector);
  benchmark::ClearRegisteredBenchmarks();
  return collector.samples;
}

std::string output_of(const Command& command) {
  const testing::Finished done = testing::run(command);
  if (done.status == 0) return done.out;
  throw std::runtime_error{
      fmt::format("`{}` failed: {}{}", fmt::join(command, " "), done.out, done.err)};
}

nlohmann::json run_fabscope(const Command& arguments) {
  const ScratchFolder out;
  return nlohmann::json::parse(output_of(
      testing::join({{testing::program("fabscope"), "run"},
                     arguments,
                     {"--backend", "host", "--transport", "tcp", "--json", "--out", out.path()}})));
}

void use_private_loopback() {
  isolate_network();
  output_of({find_program("ip").value(), "route", "replace", "local", "127.0.0.1", "dev", "lo",
             "table", "local", "congctl", "cubic"});
}

namespace {

int run(int argc, char** argv) {
  // The recorder's comes last, because it starts a thread and the others fork.
  const std::vector<std::pair<std::string, std::function<void(int, Results&)>>> all{
      {"verbs", bench_verbs},
      {"lab", bench_lab},
      {"allreduce-2", std::bind_front(bench_collective, Collective::allreduce, 2)},
      {"allreduce-4", std::bind_front(bench_collective, Collective::allreduce, 4)},
      {"alltoall-2", std::bind_front(bench_collective, Collective::alltoall, 2)},
      {"alltoall-4", std::bind_front(bench_collective, Collective::alltoall, 4)},
      {"reductions", bench_reductions},
      {"sockets", bench_sockets},
      {"stream", bench_stream},
      {"verbs-cost", bench_verbs_cost},
      {"inspector", bench_inspector},
      {"sustained", bench_sustained},
      {"recorder", bench_recorder}};
  std::vector<std::string> chosen;
  int rounds = 7;
  CLI::App app{"fabscope's benchmarks. Exits with 3 if a target is missed.", "fabscope-bench"};
  std::vector<std::string> names{"collectives"};  // All four of them.
  for (const auto& part : all) names.push_back(part.first);
  app.add_option("PART", chosen, "Which to run [all]")->check(CLI::IsMember(names));
  app.add_option("--rounds", rounds, "How often to alternate [7]")->check(CLI::Range(1, 1000));
  if (!parse_flags(app, argc, argv)) return 0;

  if (std::ranges::count(chosen, "collectives") > 0) {
    chosen.insert(chosen.end(), {"allreduce-2", "allreduce-4", "alltoall-2", "alltoall-4"});
  }

  Results results;
  for (const auto& [name, bench] : all) {
    if (chosen.empty() || std::ranges::count(chosen, name) > 0) bench(rounds, results);
  }
  fmt::print("\n{}", results.render());
  return results.all_met() ? 0 : 3;
}

}  // namespace
}  // namespace fabscope::bench

int main(int argc, char** argv) try {
  return fabscope::bench::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope-bench: %s\n", error.what());
  return dynamic_cast<const fabscope::InputError*>(&error) ? 2 : 1;
}
