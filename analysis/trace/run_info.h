#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// What kind of run it is, which decides what can be asked of it.
struct RunInfo {
  enum class Source { emulator, program, plan, log };

  /// From any one rank's attributes.
  static RunInfo of(const trace::RankTrace& trace) {
    if (trace.attributes.contains("planned")) return {Source::plan, trace.integer("planned") > 0};
    const bool is_foreign = trace.attributes.contains("pid") && trace.text("workloads").empty();
    return {is_foreign || trace.is_imported() ? Source::program : Source::emulator};
  }

  [[nodiscard]] bool is_measured() const { return source != Source::plan; }
  [[nodiscard]] bool has_times() const { return is_measured() || is_predicted; }
  /// Its operations are known only as NCCL reported them, with no iterations or compute.
  [[nodiscard]] bool is_traced() const { return source == Source::program; }
  /// It has nccl-tests' rows, and no traces.
  [[nodiscard]] bool is_log() const { return source == Source::log; }

  Source source = Source::emulator;
  bool is_predicted = false;  ///< A plan that knew the rates of its links.
};

}  // namespace fabscope
