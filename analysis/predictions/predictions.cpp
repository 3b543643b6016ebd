#include "analysis/predictions/predictions.h"

#include "analysis/analyzers/common/row_sums.h"
#include "analysis/diagnosis/diagnoser.h"
#include "workloads/core/common_options.h"

namespace fabscope {
namespace {

Prediction predict_messages(const CollectiveRow& row, const Setup& setup,
                            const Hardware& hardware) {
  const auto size = static_cast<double>(row.size.count);
  const bool has_one_peer = row.ranks == 2 || row.collective == "sendrecv";
  double sent = row.shape->hosts > 1 ? size : 0;
  if (row.fabric_bytes_max) sent = static_cast<double>(row.fabric_bytes_max->count);
  const double on_nic = row.busiest_nic_time && setup.line_rate
                            ? *row.busiest_nic_time / (Bytes{1} / *setup.line_rate)
                            : sent;
  return fabscope::predict_messages(
      {on_nic, row.shape->max_local > 1 ? size - std::min(size, sent) : 0,
       has_one_peer ? std::min(sent, on_nic) : 0, row.shape->hosts},
      hardware);
}

}  // namespace

Hardware hardware_of(const Setup& setup, const Options& flags) {
  const auto given = flags.given(option::gpu);
  const auto gpu = given ? given : gpu_called(setup.gpu);
  const auto nvlink_rate = flags.given(option::nvlink_rate);
  if (setup.backend == "host")
    return Hardware::without_nccl(setup.line_rate, setup.transport != "tcp");
  Hardware hardware = Hardware::with_nccl(setup.line_rate, gpu);
  if (!given && setup.nvlink_rate) hardware.nvlink_rate = setup.nvlink_rate;
  if (nvlink_rate) hardware.nvlink_rate = nvlink_rate;
  // The simulator has no channels to hold a message back.
  hardware.nccl_sends_messages = !setup.is_simulated();
  return hardware;
}

std::optional<Prediction> predict_row(const CollectiveRow& row, const Setup& setup,
                                      const Hardware& hardware) {
  if (!row.shape || row.size.count == 0 || row.ranks < 2) return std::nullopt;
  const auto kind =
      row.collective == "reduce" ? Collective::broadcast : find_collective(row.collective);
  const bool needs_nvlink =
      row.shape->hosts == 1 || (row.shape->max_local > 1 && kind && hardware.nccl_runs_collectives);
  if ((row.shape->hosts > 1 && !hardware.line_rate) || (needs_nvlink && !hardware.nvlink_rate))
    return std::nullopt;
  if (kind) return predict(*kind, row.size, *row.shape, hardware);
  // A log or a traced program may have collectives of other kinds.
  const bool is_foreign = row.in_place || row.communicator;
  if (is_foreign ? row.collective != "sendrecv" : !row.fabric_bytes_max) return std::nullopt;
  return predict_messages(row, setup, hardware);
}

std::optional<Seconds> predict_serial_phase(const Report& report, const JobTimes& phase,
                                            const Hardware& hardware, const Slowdowns& slowdowns) {
  if (!phase.is_serial || !phase.jct || report.open_loops().contains(phase.name))
    return std::nullopt;
  Seconds sum = phase.compute;
  const CollectiveRow* first = nullptr;
  for (const CollectiveRow& row : report.collectives) {
    if (row.phase != phase.name || row.ranks < 2) continue;
    if (!first) first = &row;
    const auto each = predict_row(row, report.setup, hardware);
    if (!each || row.group != first->group || row.ranks != first->ranks || report.is_trial(row))
      return std::nullopt;
    sum +=
        row.iterations * each->time(slowdown_of(slowdowns, row.phase, row.collective, row.group));
  }
  return sum;
}

void add_predictions(Report& report, const Hardware& hardware, const Slowdowns& slowdowns) {
  report.hardware = hardware;
  const auto open_loops = report.open_loops();
  for (CollectiveRow& row : report.collectives) {
    row.predicted.reset();
    const auto prediction = predict_row(row, report.setup, hardware);
    // An open loop's operations come when they will, and differ in size.
    if (!prediction || open_loops.contains(row.phase)) continue;
    const Seconds time =
        prediction->time(slowdown_of(slowdowns, row.phase, row.collective, row.group));
    if (const auto rates = bandwidth(row, time)) {
      row.predicted = {time, *rates, std::string{name_of(prediction->algorithm)},
                       std::string{prediction->protocol}};
    }
  }
  if (!report.run.is_measured()) return;
  JobTimes sum{.predicted = Seconds{0}};
  for (JobTimes& phase : report.phases) {
    phase.predicted = predict_serial_phase(report, phase, hardware);
    sum += phase;
  }
  report.job.predicted = report.job.jct ? sum.predicted : std::nullopt;
  report.shortfalls = find_shortfalls(report);
  find_unexplained(report);
}

}  // namespace fabscope
