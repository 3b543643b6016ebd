#include "emulator/nccl_tests/table.h"

#include <fmt/format.h>
#include <unistd.h>

#include "analysis/analyzers/common/formulas.h"
#include "plugin/os/host_name.h"
#include "workloads/core/collective.h"
#include "workloads/core/measurement.h"
#include "workloads/core/split.h"

namespace fabscope::nccl_tests {
namespace {

/// With as many of two decimals as fit.
std::string cell(double value, std::size_t width) {
  for (const int decimals : {2, 1}) {
    std::string text = fmt::format("{:{}.{}f}", value, width, decimals);
    if (text.size() <= width) return text;
  }
  return fmt::format("{:{}.0f}", value, width);
}

Seconds chosen_time(const std::vector<Seconds>& times, Average average) {
  if (average == Average::first_rank) return times.front();
  if (average == Average::fastest) return std::ranges::min(times);
  if (average == Average::slowest) return std::ranges::max(times);
  return time_statistics(times).mean;
}

void print_column_names() {
  constexpr const char* line =
      "# {0:>10}  {1:>12}  {2:>8}  {3:>6}  {4:>6}  {5:>7}  {6:>6}  {7:>6}  {8:>6}  {5:>7}  {6:>6}  "
      "{7:>6}  {8:>6}\n";
  fmt::print("#\n#{:62}out-of-place{:23}in-place\n", "", "");
  fmt::print(line, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong");
  fmt::print(line, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
}

}  // namespace

void require_gpus_for_threshold(Job& job) {
  if (job.backend != "auto" || !variables().has("NCCL_TESTS_MIN_BW")) return;
  job.backend = "nccl";
  job.memory = "gpu";
  job.gpus_asked_by = "NCCL_TESTS_MIN_BW";
}

Table::Table(const World& world, std::string workload, const Options& options, Average average)
    : world_{world}, workload_{std::move(workload)}, options_{options}, average_{average} {
  if (program_of(workload_).empty() || options.has("matrix")) {
    throw InputError{
        "--table is for a sweep of one collective or of sendrecv. Leave it out, and use `fabscope "
        "analyze`."};
  }
  min_busbw_ = variables().real("NCCL_TESTS_MIN_BW", 0, 1e9);
  if (world_.rank() != 0) return;
  fmt::print("# Collective test starting: {}\n", program_of(workload_));
  std::fflush(stdout);
}

void Table::print_settings(const SweepResults& results) const {
  const Repeats repeats{options_};
  const auto size = [&](const char* key, Bytes fallback) {
    return options_.get(key, parse_size).value_or(fallback).count;
  };
  const auto factor = options_.integer("stepfactor", 1, INT32_MAX).value_or(1);
  fmt::print(
      "# nThread 1 nGpus 1 minBytes {} maxBytes {} step: {} warmup iters: {} iters: {} agg iters: "
      "1 validation: {} graph: {}\n",
      size("minbytes", results.rows.front().own.size),
      size("maxbytes", results.rows.back().own.size),
      factor > 1 ? fmt::format("{}(factor)", factor)
                 : fmt::format("{}(bytes)", size("stepbytes", {1 << 20})),
      repeats.warmups, repeats.iterations, repeats.checks,
      options_.integer("cudagraph", 0, INT32_MAX).value_or(0));
  const Setup& setup = results.setup;
  fmt::print("# Measured by fabscope {} over {}, out of place only. Library: {} {}\n#\n",
             FABSCOPE_VERSION, setup.transport, setup.library, setup.library_version);
}

void Table::print_devices(const SweepResults& results) const {
  const std::string& gpu = results.setup.gpu;
  const auto split = Split::read(options_);
  const std::vector<std::string> lines = world_.gather(
      fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}\n", world_.rank(),
                  split ? split->colours(world_.hosts())[world_.rank()] : 0, ::getpid(),
                  host_name(), results.gpu_device, gpu.empty() ? "none" : results.gpu_bus_id,
                  gpu.empty() ? "host memory" : gpu));
  if (world_.rank() != 0) return;
  fmt::print("# Using devices\n");
  for (const std::string& line : lines) fmt::print("{}", line);
}

double Table::print_row(const SweepResults::Row& row) const {
  const CollectiveRow& own = row.own;
  const auto kind = find_collective(own.collective);
  const std::uint64_t shares = kind && is_shared_out(*kind) ? own.ranks : 1;
  const Seconds time = chosen_time(row.averages, average_);
  const double busbw = busbw_gbytes_per_s(own.size, own.algo_factor, time);
  const std::string reduction = own.reduction.empty() ? "none" : own.reduction;
  fmt::print(
      "{0:12}  {1:12}  {2:>8}  {3:>6}  {4:6}  {5}  {6}  {7}  {8:>6}  {9:>7}  {9:>6}  {9:>6}  "
      "{9:>6}\n",
      own.size.count, own.size.count / shares / size_of(parse_datatype(own.datatype)), own.datatype,
      kind ? reduction : "sum",  // What sendrecv_perf prints.
      kind == Collective::broadcast ? own.root.value_or(-1) : -1, cell(time.count() * 1e6, 7),
      cell(algbw_gbytes_per_s(own.size, time), 6), cell(busbw, 6),
      row.wrong ? fmt::to_string(*row.wrong) : "N/A", "N/A");
  return busbw;
}

bool Table::finish(const SweepResults& results) const {
  if (world_.rank() == 0) print_settings(results);
  print_devices(results);
  if (world_.rank() != 0) return true;
  print_column_names();
  double mean_busbw = 0;
  int wrong_rows = 0;
  for (const SweepResults::Row& row : results.rows) {
    mean_busbw += print_row(row) / static_cast<double>(results.rows.size());
    wrong_rows += row.wrong > 0;
  }
  const bool passes = mean_busbw >= 0.9 * min_busbw_.value_or(0);  // nccl-tests' own allowance.
  const auto verdict = [](bool is_good) { return is_good ? "OK" : "FAILED"; };
  fmt::print("# Out of bounds values : {} {}\n", wrong_rows, verdict(wrong_rows == 0));
  fmt::print("# Avg bus bandwidth    : {:g} {}\n", mean_busbw, min_busbw_ ? verdict(passes) : "");
  fmt::print("#\n# Collective test concluded: {}\n#\n", program_of(workload_));
  std::fflush(stdout);
  return passes;
}

}  // namespace fabscope::nccl_tests
