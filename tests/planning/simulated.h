#pragma once

#include <fmt/format.h>

#include "tests/system/fixture.h"
#include "workloads/input/csv.h"

namespace fabscope::testing {

/// Runs `fabscope simulate` at 400G.
class Simulated : public Programs {
 protected:
  static constexpr const char* small = "ranks-per-leaf = 4\nspines = 4\n";

  Finished attempt(const std::string& job, const std::string& topology = small) {
    std::filesystem::remove_all(out);
    const std::string file = write_file(scratch, "t.toml", "line-rate = '400G'\n" + topology);
    return fabscope(join({words("simulate --json " + job), {"--topology", file, "--out", out}}));
  }

  Json simulate(const std::string& job, const std::string& topology = small) {
    const Finished done = attempt(job, topology);
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out);
  }

  double jct(const std::string& job, const std::string& topology = small) {
    return simulate(job, topology)["job"]["jct_s"];
  }

  /// A job of 32 ranks in which these pairs send at once.
  std::string flows(const std::map<int, int>& receivers, const std::string& size = "2M") {
    std::string matrix;
    for (int from = 0; from < 32; ++from) {
      for (int to = 0; to < 32; ++to) {
        matrix += receivers.contains(from) && receivers.at(from) == to ? size : "0";
        matrix += to < 31 ? "," : "\n";
      }
    }
    return "alltoall --np 32 -n 1 -w 0 --matrix " + write_file(scratch, "flows.csv", matrix);
  }

  /// From a rank's first send until its last is acknowledged.
  [[nodiscard]] double flow_us(int sender) const {
    const RawTrace trace{out, sender};
    const auto arrivals = trace.numbers("transfers/nic_completed_ns");
    std::int64_t first = INT64_MAX, last = 0;
    for (std::size_t i = 0; const RawTrace::Transfer& transfer : trace.transfers()) {
      const std::int64_t arrival = arrivals[i++];
      if (transfer.direction != 0) continue;
      first = std::min(first, transfer.posted_ns);
      last = std::max(last, arrival);
    }
    return static_cast<double>(last - first) / 1000;
  }

  /// The sum of a counter's last readings, on the switches whose names begin so.
  [[nodiscard]] double counted(const std::string& counter, const std::string& switches = "") const {
    const std::filesystem::path file = out / "switch-counters.csv";
    std::map<std::string, double> last;
    for (CsvReader csv{file, read_file(file)}; csv.next();) {
      const auto& cells = csv.cells();
      if (cells[5] == counter && cells[1].starts_with(switches))
        last[cells[1] + cells[2] + cells[3]] = std::stod(cells[6]);
    }
    double sum = 0;
    for (const auto& [port, value] : last) sum += value;
    return sum;
  }

  /// The sum of a counter's last readings on the first ranks' NICs.
  [[nodiscard]] std::int64_t on_nics(const std::string& counter, int ranks) const {
    std::int64_t sum = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const RawTrace trace{out, rank};
      const auto values = trace.numbers("counters/value");
      std::int64_t last = 0;
      for (std::size_t i = 0; const std::string& name : trace.texts("counters/name")) {
        if (name == counter) last = values[i];
        ++i;
      }
      sum += last;
    }
    return sum;
  }
};

}  // namespace fabscope::testing
