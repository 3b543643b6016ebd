#include "analysis/trace/cut.h"

#include "analysis/trace/counter_series.h"
#include "analysis/trace/hdf5_file.h"
#include "analysis/trace/run_info.h"

namespace fabscope::trace {
namespace {

/// They take some 100 MB.
constexpr std::int64_t max_whole_operations = 500'000;
/// The longest that an operation is taken to last beyond the end of a cut.
constexpr std::int64_t max_overhang_ns = 30'000'000'000;

/// The newest part of `span` that has all its single transfers.
TimeSpan with_transfers(const RankTrace& trace, TimeSpan span) {
  TimeSpan newest;
  for (const TimeSpan kept : kept_spans(trace, "transfers")) {
    if (const TimeSpan part = in_trace_time(trace, kept) & span; !part.is_empty()) newest = part;
  }
  return newest;
}

void note_transfers_within(RankTrace& trace, TimeSpan span) {
  trace.attributes["transfers_from_ns"] = span.start_ns;
  trace.attributes["transfers_until_ns"] = span.end_ns;
  trace.read_transfers = [span, read = trace.read_transfers](const auto& on_transfer,
                                                             const auto& on_share) {
    const auto filtered = [span](const auto& take) {
      return [&take, span](const auto& row) {
        if (row.completed_ns == unknown || span.holds(row.completed_ns)) take(row);
      };
    };
    read(filtered(on_transfer), filtered(on_share));
  };
}

/// A counter that did not change at the first reading has the value that it had before.
void cut_counters(const Hdf5File& file, RankTrace& trace, TimeSpan span) {
  std::map<std::int32_t, std::map<Text, std::uint64_t>> before;
  std::vector<std::int64_t> times_ns;
  trace.counters.clear();
  file.visit<CounterRow>([&](CounterRow row) {
    if (row.time_ns >= span.end_ns) return;
    row.name = trace.pool(row.name);
    if (row.time_ns < span.start_ns) return void(before[row.device][row.name] = row.value);
    if (const auto earlier = before.extract(row.device)) {
      for (const auto& [name, value] : earlier.mapped())
        trace.counters.push_back({name, row.device, row.time_ns, value});
    }
    trace.counters.push_back(row);
    times_ns.push_back(row.time_ns);
  });
  std::ranges::sort(times_ns);
  trace.counter_deltas = counter_deltas(trace, times_ns);
}

class TracedCut {
 public:
  TracedCut(const Hdf5File& file, RankTrace& trace, TimeSpan span)
      : file_{file},
        trace_{trace},
        span_{span},
        with_overhang_{span.start_ns,
                       span.end_ns + (span.end_ns == open_end_ns ? 0 : max_overhang_ns)},
        rank_{trace.integer("rank")} {
    if (!span.is_empty()) operations_ = file.rows_within<OperationRow>("enqueued_ns", span);
  }

  void read(bool with_operations) {
    if (span_.is_empty()) return;
    trace_.attributes["first_operation"] =
        static_cast<std::int64_t>(operations_.first) + number_less_row();
    const auto keep = [&](TotalRow row) {
      if (renumber(row, row.origin, row.first_posted_ns)) trace_.totals.push_back(row);
    };
    file_.visit<TotalRow>(keep, {},
                          file_.rows_within<TotalRow>("last_completed_ns", with_overhang_));
    if (!with_operations) return;
    trace_.operations = file_.read<OperationRow>(trace_.pool, operations_);
    trace_.queue_pairs = file_.read<QueuePairRow>(trace_.pool);
    if (!trace_.detail.empty()) trace_.call_counts = file_.read<CallCountRow>(trace_.pool);
    read_phases();
    cut_counters(file_, trace_, span_);
  }

  /// It refers neither to the file nor to the trace.
  [[nodiscard]] ReadTransfers transfers(const std::filesystem::path& path,
                                        std::span<const std::string_view> skipped) const {
    return [cut = *this, read = single_transfers_of(path, trace_, skipped, with_overhang_)](
               const auto& on_transfer, const auto& on_share) {
      if (cut.span_.is_empty()) return;
      read(
          [&](TransferRow row) {
            row.phase = cut.phase_row(row.phase);
            if (cut.renumber(row, row.origin, row.ready_ns)) on_transfer(row);
          },
          [&](ShareRow row) {
            row.phase = cut.phase_row(row.phase);
            row.operation = unknown;
            if (cut.span_.holds(row.completed_ns)) on_share(row);
          });
    };
  }

 private:
  [[nodiscard]] std::int64_t number_less_row() const {
    std::int64_t difference = 0;
    for (const DetailRow& row : trace_.detail) {
      if (row.first_row != unknown && std::cmp_less_equal(row.first_row, operations_.first))
        difference = row.first_number - row.first_row;
    }
    return difference;
  }

  /// Returns whether it belongs to the cut. The operation of another rank may.
  bool renumber(auto& row, std::int32_t origin, std::int64_t time_ns) const {
    if (origin != rank_) return origin != unknown || span_.holds(time_ns);
    row.operation -= static_cast<std::int64_t>(operations_.first);
    return row.operation >= 0 && std::cmp_less(row.operation, operations_.end - operations_.first);
  }

  [[nodiscard]] std::int32_t phase_row(std::int32_t in_file) const {
    const auto found = std::ranges::lower_bound(phases_, in_file);
    return found == phases_.end() || *found != in_file
               ? unknown
               : static_cast<std::int32_t>(found - phases_.begin());
  }

  void read_phases() {
    std::set<std::int32_t> used;
    for (const OperationRow& operation : trace_.operations) used.insert(operation.phase);
    std::int32_t number = 0;
    file_.visit<PhaseRow>([&](PhaseRow row) {
      if (used.contains(number++) || span_.holds(row.start_ns)) {
        row.name = trace_.pool(row.name);
        row.kind = trace_.pool(row.kind);
        trace_.phases.push_back(row);
        phases_.push_back(number - 1);
      }
    });
    for (OperationRow& operation : trace_.operations) operation.phase = phase_row(operation.phase);
  }

  const Hdf5File& file_;
  RankTrace& trace_;
  TimeSpan span_, with_overhang_;
  std::int64_t rank_;
  Hdf5File::Rows operations_{0, 0};
  std::vector<std::int32_t> phases_;  ///< The file's rows of those in the cut.
};

/// Returns the time of the iterations that are left.
TimeSpan cut_iterations(RankTrace& trace, const Cut& cut) {
  TimeSpan left;
  for (PhaseRow& phase : trace.phases) {
    const std::pair<std::int64_t, std::int64_t> place{phase.section, phase.iteration};
    phase.warmup |= place < std::pair{cut.first_section, cut.first_iteration} ||
                    place > std::pair{cut.last_section, cut.last_iteration};
    if (!phase.warmup) left = left | TimeSpan{phase.start_ns, phase.end_ns};
  }
  return left;
}

}  // namespace

TimeSpan in_trace_time(const RankTrace& trace, TimeSpan span) {
  const std::int64_t offset_ns = trace.unix_offset_ns();
  return {span.start_ns == 0 ? 0 : std::max<std::int64_t>(span.start_ns - offset_ns, 0),
          span.end_ns == open_end_ns ? open_end_ns : span.end_ns - offset_ns};
}

bool is_long(const RankTrace& trace) {
  return trace.integer("dropped_segments") > 0 ||
         (RunInfo::of(trace).is_traced() &&
          trace.integer("kept_operations") > max_whole_operations);
}

RankTrace read_cut(const std::filesystem::path& path, bool with_operations,
                   const std::optional<Cut>& cut, std::span<const std::string_view> skipped) {
  return read_rank_trace(path, [&](const Hdf5File& file, RankTrace& trace) {
    const TimeSpan all{0, open_end_ns};
    TimeSpan span = cut ? in_trace_time(trace, cut->span) : is_long(trace) ? TimeSpan{} : all;
    bool lacks_others = false;
    if (RunInfo::of(trace).is_traced() && span != all) {
      TracedCut part{file, trace, span};
      part.read(with_operations);
      trace.read_transfers = part.transfers(path, skipped);
    } else {
      read_detail(file, trace, with_operations);
      const TimeSpan left = cut ? cut_iterations(trace, *cut) : all;
      trace.read_transfers = single_transfers_of(path, trace, skipped, span & left);
      lacks_others = cut.has_value();
      if (cut) span = span & left;
      // With the readings just outside.
      constexpr std::int64_t margin_ns = 500'000'000;
      if (cut && with_operations && !left.is_empty())
        cut_counters(file, trace, {left.start_ns - margin_ns, left.end_ns + margin_ns});
    }
    const TimeSpan single = with_transfers(trace, span);
    if (single != span || lacks_others) note_transfers_within(trace, single);
    if (!cut) return;
    if (single == span) trace.attributes.erase("capped_transfers");
    if (cut->span.end_ns == open_end_ns) return;
    // Whatever became of the job later, it did not stop here.
    trace.attributes["complete"] = std::int64_t{1};
    trace.attributes.erase("as_of_ns");
    trace.call_counts.clear();
  });
}

Cut cut_by_iterations(const RankTrace& trace, TimeSpan span) {
  Cut cut{span, INT64_MAX};
  const TimeSpan own = in_trace_time(trace, span);
  for (const PhaseRow& phase : trace.phases) {
    if (phase.warmup || (own & TimeSpan{phase.start_ns, phase.end_ns}).is_empty()) continue;
    if (cut.first_section == INT64_MAX) cut = {span, phase.section, phase.iteration};
    cut.last_section = phase.section;
    cut.last_iteration = phase.iteration;
  }
  return cut;
}

}  // namespace fabscope::trace
