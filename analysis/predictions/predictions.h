// What a healthy cluster would have given, beside what a run or a log did.
#pragma once

#include "analysis/report.h"
#include "workloads/input/options.h"

namespace fabscope {

/// From the report's set-up, and the flags --gpu and --nvlink-rate. Throws InputError.
Hardware hardware_of(const Setup& setup, const Options& flags = {});

/// Empty if its hosts, or the rate of a link that it needs, are not known.
std::optional<Prediction> predict_row(const CollectiveRow& row, const Setup& setup,
                                      const Hardware& hardware);

/// Of a phase in which all ranks do the same things, one at a time. Empty for any other.
std::optional<Seconds> predict_serial_phase(const Report& report, const JobTimes& phase,
                                            const Hardware& hardware,
                                            const Slowdowns& slowdowns = {});

/// Sets the rows' predictions. Of what was measured, it also predicts the serial phases and names
/// the shortfalls.
void add_predictions(Report& report, const Hardware& hardware, const Slowdowns& slowdowns = {});

/// Empty unless one row or more is well below its prediction.
std::vector<Shortfall> find_shortfalls(const Report& report);
/// The rows by which a report is judged: each collective's largest size, where that ran alone and
/// is clearly normal or clearly not.
std::vector<std::size_t> judged_rows(const Report& report);

}  // namespace fabscope
