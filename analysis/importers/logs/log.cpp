#include "analysis/importers/logs/log.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/importers/logs/printed_run.h"
#include "analysis/importers/logs/table_lines.h"
#include "analysis/predictions/predictions.h"
#include "analysis/render/format.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

using logs::Printed;
using logs::PrintedResult;
using logs::PrintedRow;
using logs::PrintedRun;

constexpr std::size_t max_mib = 2048;

/// A printed bandwidth has two decimals, so for small sizes the time tells more. The result always
/// rounds to what was printed.
double refined(Printed printed, double by_time, Printed time) {
  if (printed.value * time.rounding > printed.rounding * time.value) return printed.value;
  const double slack = 0.99 * printed.rounding;
  return std::clamp(by_time, printed.value - slack, printed.value + slack);
}

CollectiveRow row_of(const PrintedRun& printed, const LoggedRun& run, const PrintedRow& line,
                     const PrintedResult& result) {
  CollectiveRow row{.collective = run.collective,
                    .phase = run.collective,
                    .group = run.groups > 1 ? "split" : "world",
                    .datatype = line.type,
                    .reduction = run.collective == "sendrecv" ? "" : line.redop,
                    .ranks = run.ranks.value_or(0),
                    .root = line.root,
                    .size = {line.size},
                    .algo_factor = run.algo_factor.value_or(1),
                    .timed_by = "nccl-tests",
                    .in_place = result.in_place};
  if (const auto found = run.settings.find("iterations"); found != run.settings.end()) {
    row.iterations = logs::parse_whole(found->second).value_or(0);
  }
  if (result.check && printed.counts_wrong) row.wrong = std::llround(*result.check);
  if (result.check && !printed.counts_wrong && printed.out_of_bounds == 0) row.wrong = 0;

  Bandwidth bandwidth{result.algbw.value, result.busbw.value};
  if (const auto time = result.time_us; time && time->value > 0) {
    row.average_time = Seconds{time->value / 1e6};
    const double algbw = algbw_gbytes_per_s(row.size, *row.average_time);
    bandwidth.algbw_gbytes_per_s = refined(result.algbw, algbw, *time);
    if (run.algo_factor) {
      bandwidth.busbw_gbytes_per_s = refined(result.busbw, row.algo_factor * algbw, *time);
    }
  }
  row.bandwidth = row.average_bandwidth = bandwidth;
  return row;
}

Outcome outcome_of(const PrintedRun& printed) {
  for (const PrintedRow& row : printed.rows) {
    for (const PrintedResult& result : row.results) {
      if (printed.counts_wrong && result.check > 0) return Outcome::wrong_values;
    }
  }
  if (printed.is_too_slow && !(printed.out_of_bounds > 0)) return Outcome::failed;
  if (printed.out_of_bounds) return printed.out_of_bounds > 0 ? Outcome::wrong_values : Outcome::ok;
  return printed.failure.empty() ? Outcome::cut_short : Outcome::failed;
}

LoggedRun run_of(const PrintedRun& printed) {
  LoggedRun run{.outcome = outcome_of(printed),
                .failure = printed.is_too_slow ? "its mean BusBW is below NCCL_TESTS_MIN_BW"
                                               : printed.failure,
                .sizes = std::ssize(printed.rows),
                .average_busbw_gbytes_per_s = printed.average_busbw,
                .settings = printed.settings};
  std::set<std::string> hosts;
  std::set<std::string> gpus;
  for (const auto& [rank, device] : printed.devices) {
    hosts.insert(device.host);
    gpus.insert(device.gpu);
  }
  run.hosts = static_cast<int>(hosts.size());
  run.settings["host_names"] = fmt::format("{}", fmt::join(hosts, ", "));
  run.settings["gpu"] = fmt::format("{}", fmt::join(gpus, ", "));
  run.settings["library"] = printed.library;
  run.settings["library_version"] = printed.library_version;
  std::erase_if(run.settings, [](const auto& entry) { return entry.second.empty(); });
  return run;
}

void add_warnings(const PrintedRun& printed, const LoggedRun& run, Report& report) {
  const std::string name = fmt::format("run {}{}", report.logged_runs.size() + 1,
                                       run.collective.empty() ? "" : " (" + run.collective + ")");
  const auto warn = [&](std::string text) { report.warnings.push_back(std::move(text)); };
  const std::string sizes = counted(run.sizes, "size");
  if (run.outcome == Outcome::wrong_values) {
    warn(fmt::format("WRONG VALUES: {} failed nccl-tests' check of the data.", name));
  } else if (run.outcome == Outcome::failed) {
    warn(fmt::format("FAILED: {} stopped after {}: {}", name, sizes, run.failure));
  } else if (run.outcome == Outcome::cut_short) {
    warn(
        fmt::format("INCOMPLETE: {} is cut short after {}: it has no footer. It hung or was "
                    "killed, or this is only part of its output.",
                    name, sizes));
  }
  if (printed.other_jobs > 0) {
    warn(
        fmt::format("The rows of {} are from {} separate jobs, each with a rank 0, so nothing "
                    "passed between them. "
                    "Build nccl-tests with MPI=1, against the MPI that starts it.",
                    name, printed.other_jobs + 1));
  }
  if (printed.garbled_rows > 0) {
    warn(
        fmt::format("Other output has broken up {} of {}, left out here in whole or part. Set "
                    "NCCL_DEBUG_FILE to keep NCCL's lines apart.",
                    counted(printed.garbled_rows, "row"), name));
  }
  if (printed.rows.empty() && run.outcome == Outcome::ok)
    warn(fmt::format("INCOMPLETE: no row of {} could be read. Give its output as it was printed.",
                     name));
  if (printed.rows.empty()) return;
  if (run.collective.empty()) {
    report.notes.push_back(
        fmt::format("The columns of {} do not tell its collective. Give --collective.", name));
  }
  if (!run.ranks) {
    report.notes.push_back(fmt::format(
        "The list of devices of {} is missing or does not fit its busbw, so its number of ranks is "
        "not known.",
        name));
  }
  if (!printed.rows.front().results.front().time_us) {
    report.notes.push_back(
        fmt::format("With -C, {} printed the CPU's time, so only its bandwidths are given.", name));
  }
}

/// What all runs agree on.
std::string common_setting(const Report& report, const std::string& key) {
  std::set<std::string> values;
  for (const LoggedRun& run : report.logged_runs) {
    if (const auto found = run.settings.find(key); found != run.settings.end()) {
      values.insert(found->second);
    }
  }
  return values.size() == 1 ? *values.begin() : "";
}

/// The fewest bytes that any algorithm sends through a host's NICs, for each rank on the host.
/// With one rank a host that is S x algo_factor. Empty if the ranks' places are not known.
std::optional<double> min_nic_bytes(const CollectiveRow& row, const LoggedRun& run) {
  if (!run.ranks || !run.algo_factor || run.hosts < 2) return std::nullopt;
  const auto size = static_cast<double>(row.size.count);
  if (run.hosts >= *run.ranks * run.groups) return size * *run.algo_factor;
  // Groups with a rank for each host are taken for rails. Any others may lie inside the hosts.
  if (run.groups > 1)
    return *run.ranks == run.hosts ? std::optional{size * *run.algo_factor} : std::nullopt;
  const std::optional<Collective> kind = find_collective(row.collective);
  if (!kind) return std::nullopt;
  const double between_hosts = size * algo_factor(*kind, run.hosts);
  return kind == Collective::alltoall ? between_hosts : between_hosts * run.hosts / *run.ranks;
}

/// Groups with a rank for each host are taken for rails. Any others may lie anywhere.
std::optional<GroupShape> shape_of(const LoggedRun& run) {
  if (!run.ranks || run.hosts < 1 || run.hosts > *run.ranks) return std::nullopt;
  if (run.groups > 1 && run.hosts > 1 && *run.ranks != run.hosts) return std::nullopt;
  return GroupShape::even(*run.ranks, run.hosts);
}

void finish(Report& report, std::optional<BitRate> line_rate) {
  Setup& setup = report.setup;
  for (const LoggedRun& run : report.logged_runs) {
    setup.ranks = std::max(setup.ranks, run.ranks.value_or(0) * run.groups);
    setup.hosts = std::max(setup.hosts, run.hosts);
  }
  setup.backend = "nccl-tests";
  setup.library = common_setting(report, "library");
  setup.library_version = common_setting(report, "library_version");
  setup.gpu = common_setting(report, "gpu");
  setup.line_rate = line_rate;
  if (line_rate) setup.line_rate_source = "flag";
  for (CollectiveRow& row : report.collectives) {
    const LoggedRun& run = report.logged_runs[row.logged_run];
    if (run.hosts == 1 && run.ranks) row.fabric_bytes_mean = 0;
    if (!run.algo_factor) continue;
    row.shape = shape_of(run);
    if (const auto bytes = min_nic_bytes(row, run); bytes && line_rate)
      row.busiest_nic_time = *bytes * (Bytes{1} / *line_rate);
    row.roofline_time = roofline_jct(Seconds{0}, row.size, row.algo_factor, line_rate);
  }
  add_predictions(report, hardware_of(setup));
  const auto beats_the_link = [&](const CollectiveRow& row) {
    const LoggedRun& run = report.logged_runs[row.logged_run];
    return line_rate && row.bandwidth && run.ranks && run.hosts >= *run.ranks * run.groups &&
           row.bandwidth->busbw_gbytes_per_s * 8e9 > 1.02 * line_rate->bits_per_s;
  };
  if (std::ranges::any_of(report.collectives, beats_the_link)) {
    report.warnings.emplace_back(
        "BusBW is above the line rate with one rank on each host. Check --line-rate, which is in "
        "bits per second for all of a rank's NICs; or else the switches reduce.");
  }
  report.notes.emplace_back(
      "Times are nccl-tests' own average: iterations back to back, and by default the mean over "
      "ranks, not the slowest. A log has no percentiles, JCT or S_fabric.");
  report.notes.emplace_back(
      line_rate
          ? "A log does not tell the NICs' bytes. Where ranks share a host, the share of line "
            "rate is that of the fewest bytes that must leave it, and a ring sends up to "
            "twice as many."
          : "A log does not tell the line rate. Give --line-rate for the NICs' share of it, and "
            "for a prediction between hosts.");
}

std::vector<PrintedRun> read_runs(const std::filesystem::path& path) {
  const std::string text = read_text_file(path, max_mib);
  try {
    if (trim(text).starts_with('{') && text.find("\"traceEvents\"") != text.npos) {
      throw InputError{
          "this is a trace of PyTorch's profiler, which has no transfers. Give it to `fabscope "
          "plan "
          "replay --trace`, or record the job with `fabscope trace`."};
    }
    std::vector<PrintedRun> runs = logs::read_json_log(text);
    if (runs.empty()) runs = logs::read_text_log(text);
    if (!runs.empty()) return runs;
    throw InputError{
        "it holds no run of nccl-tests. Give what a program such as all_reduce_perf printed, or "
        "the --out folder of a fabscope run."};
  } catch (const InputError& error) {
    throw InputError{fmt::format("{}: {}", path.string(), error.what())};
  }
}

}  // namespace

Report analyze_log(const std::filesystem::path& path, std::optional<BitRate> line_rate,
                   const std::string& collective) {
  if (path.extension() == ".h5") {
    throw InputError{fmt::format("{} is not a folder, but one rank's trace. Give the run's folder.",
                                 path.string())};
  }
  Report report{.run = {RunInfo::Source::log}};
  for (const PrintedRun& printed : read_runs(path)) {
    LoggedRun run = run_of(printed);
    logs::identify(printed, collective, path.filename().string(), run);
    if (!collective.empty() && run.named_by != "log" && run.sizes > 0 &&
        run.collective != collective) {
      throw InputError{fmt::format("{}: the rows of run {} cannot be {}'s. Leave out --collective.",
                                   path.string(), report.logged_runs.size() + 1, collective)};
    }
    add_warnings(printed, run, report);
    for (const PrintedRow& line : printed.rows) {
      for (const PrintedResult& result : line.results) {
        report.collectives.push_back(row_of(printed, run, line, result));
        report.collectives.back().logged_run = report.logged_runs.size();
      }
    }
    report.complete &= printed.out_of_bounds && printed.garbled_rows == 0 && !printed.rows.empty();
    report.logged_runs.push_back(std::move(run));
  }
  const auto is_alone = [&](const LoggedRun& run) {
    return run.hosts == 1 && run.sizes > 0 && run.collective == report.logged_runs[0].collective;
  };
  if (report.logged_runs.size() > 1 && std::ranges::all_of(report.logged_runs, is_alone) &&
      common_setting(report, "host_names").empty()) {
    report.warnings.emplace_back(
        "Each run is on a host of its own, so nothing crossed the network. If they were meant as "
        "one job, build nccl-tests with MPI=1.");
  }
  finish(report, line_rate);
  return report;
}

std::string parse_logged_collective(std::string_view text) {
  if (std::string name = logs::collective_in(text); !name.empty()) return name;
  throw InputError{fmt::format(
      "'{}' is no collective of nccl-tests. Write it like allgather or alltoall.", text)};
}

}  // namespace fabscope
