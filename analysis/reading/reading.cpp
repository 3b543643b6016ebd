#include "analysis/reading/reading.h"

#include <fmt/format.h>

#include "analysis/diagnosis/last_transfers.h"
#include "analysis/windows/window_sums.h"
#include "workloads/fabric/load.h"

namespace fabscope::reading {
namespace {

void pick_stamp(const trace::TransferRow& row, int rank, Reading& reading) {
  const auto& operations = reading.trace.operations;
  if (row.nic_completed_ns == trace::unknown || row.origin != rank || row.operation < 0 ||
      row.operation >= std::ssize(operations) ||
      operations[row.operation].kind != fabric::mark::ping_pong) {
    return;
  }
  std::vector<std::int64_t>& stamps = reading.nic_stamps;
  stamps.resize(std::max(std::ssize(stamps), row.operation + 1), trace::unknown);
  stamps[row.operation] = std::max(stamps[row.operation], row.nic_completed_ns);
}

void pick_transfers(const Request& request, Reading& reading) {
  const trace::RankTrace& trace = reading.trace;
  const causes::Wants& wants = request.diagnosis;
  TimedEndPicker timed{trace, request.one_way};
  causes::EndPicker ends{request.rank, trace, wants.scope, wants.shift_ns};
  causes::LastTransfers last{request.rank, trace};
  const auto add = [&, connections = std::ssize(trace.connections),
                    phases = std::ssize(trace.phases)](const auto& row) {
    if (row.connection < 0 || row.connection >= connections || row.phase < trace::unknown ||
        row.phase >= phases) {
      throw std::runtime_error{trace::rank_file_name(request.rank) +
                               " is damaged: a transfer names no connection or phase."};
    }
    timed.add(row);
    ends.add(row);
  };
  trace.read_transfers(
      [&](const trace::TransferRow& row) {
        add(row);
        pick_stamp(row, request.rank, reading);
        if (wants.last_transfers) last.add(row);
      },
      add);
  reading.one_way = timed.finish();
  reading.diagnosis = {ends.finish(), last.finish()};
}

}  // namespace

Reading read(const Request& request, const std::function<trace::RankTrace()>& load) {
  Reading reading;
  try {
    reading.trace = load();
    if (const std::int64_t own = reading.trace.integer("rank"); own != request.rank) {
      throw std::runtime_error{fmt::format("{} holds rank {}. Give it back its own name.",
                                           trace::rank_file_name(request.rank), own)};
    }
    if (request.with_overview) reading.overview = windows::RankOverview::of(reading.trace);
    windows::sum_windows(reading.trace, request.windows);
    reading.has_trace = true;
    if (request.with_operations && reading.trace.read_transfers) pick_transfers(request, reading);
    reading.has_transfers = true;
  } catch (const std::runtime_error& error) {
    reading.damage = error.what();
    if (reading.has_trace) {
      reading.damage += " One-way times, arrival rates and findings lack that rank's transfers.";
      reading.trace.read_transfers = nullptr;
    }
  }
  return reading;
}

}  // namespace fabscope::reading
