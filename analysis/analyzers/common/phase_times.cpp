#include "analysis/analyzers/common/phase_times.h"

#include <algorithm>
#include <utility>

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

using trace::OperationRow;
using trace::unknown;

JobTimes nothing_yet(const std::string& name) {
  return {name, Seconds{0}, Seconds{0}, Seconds{0}, Seconds{0}, Seconds{0}};
}

}  // namespace

/// Walks one rank's operations, in the order that they were enqueued.
class PhaseTimes::RankPass {
 public:
  RankPass(PhaseTimes& owner, int rank, const trace::RankTrace& trace)
      : owner_{owner},
        network_{owner.survey_.network},
        rank_{rank},
        trace_{trace},
        bytes_{port_bytes(rank, trace, owner.survey_)},
        row_of_(trace.operations.size()),
        path_end_(trace.operations.size()) {}

  void run() {
    for (std::int64_t id = 0; id < std::ssize(trace_.operations); ++id) {
      const OperationRow& operation = trace_.operations[id];
      if (operation.wrong != unknown && operation.after != unknown && row_of_[operation.after]) {
        row_of_[operation.after]->add_wrong(operation.wrong);
      }
      if (owner_.survey_.counts(trace_, operation))
        measure(id, operation, trace_.phases[operation.phase]);
    }
    leave_section();
  }

 private:
  struct StreamState {
    Seconds path_end{0};
    std::int64_t computed_ns = 0;
  };

  void measure(std::int64_t id, const OperationRow& operation, const trace::PhaseRow& phase) {
    Section& section = owner_.sections_[phase.section];
    if (&section != section_) {
      leave_section();
      section_ = &section;
      first_in_section_ = id;
      if (section.name.empty()) section.name = phase.name;
    }
    section.start_ns = std::min(section.start_ns, operation.start_ns);
    section.end_ns = std::max(section.end_ns, operation.end_ns);

    const Moved moved = take_bytes(id);
    StreamState& stream = streams_[operation.stream];
    const Seconds compute = from_ns(operation.compute_ns);
    compute_ += compute;
    Seconds ideal = compute;
    if (const std::uint64_t own = std::max(moved.own_sent, moved.received);
        own > 0 && network_.line_rates()) {
      ideal += Bytes{own} / network_.peak_rate(rank_);
    }
    ideal_.push_back(ideal);
    has_pipeline_ |= is_pipeline_message(operation);
    const Seconds ready =
        operation.after >= first_in_section_ ? path_end_[operation.after] : Seconds{0};
    path_end_[id] = stream.path_end = std::max(stream.path_end, ready) + ideal;
    section.longest_path = std::max(section.longest_path, stream.path_end);

    if (operation.ranks < 1) {
      stream.computed_ns += operation.end_ns - operation.start_ns;
      return;
    }
    if (!RowSums::is_point_to_point(operation)) {
      const double factor = algo_factor(*find_collective(operation.kind), operation.ranks);
      own_bytes_ += factor * static_cast<double>(operation.size_bytes);
    } else if (is_pipeline_message(operation)) {
      own_bytes_ += static_cast<double>(operation.sent_bytes);
    }
    row_of_[id] = &row_for(operation, phase.name);
    row_of_[id]->add(operation, phase.iteration, moved.parts, stream.computed_ns);
    row_of_[id]->add_split(operation, intra_node_ns(operation, moved.parts));
  }

  struct Moved {
    std::uint64_t own_sent = 0;  ///< Through this rank's own NICs.
    std::uint64_t received = 0;
    std::span<const PortBytes> parts;
  };

  Moved take_bytes(std::int64_t id) {
    Moved moved;
    for (; next_bytes_ < bytes_.size() && bytes_[next_bytes_].operation <= id; ++next_bytes_) {
      const PortBytes& part = bytes_[next_bytes_];
      if (part.operation < id) continue;
      moved.parts = {&part - moved.parts.size(), moved.parts.size() + 1};
      if (!part.sent) moved.received += part.bytes;
      if (part.sent && !part.forwarded) moved.own_sent += part.bytes;
    }
    section_->nic_bytes.add(moved.parts);
    return moved;
  }

  RowSums& row_for(const OperationRow& operation, trace::Text phase) {
    RowSums*& row = section_->rows_by_key[RowKey{
        phase, operation.kind, operation.group, operation.ranks, operation.datatype,
        operation.reduction, RowSums::is_point_to_point(operation) ? 0 : operation.size_bytes}];
    if (!row) row = &section_->rows.emplace_back(operation, phase);
    return *row;
  }

  /// The first step stands for all that have as many operations.
  void add_pipeline() {
    const auto operations = std::span{trace_.operations}.subspan(first_in_section_, ideal_.size());
    std::map<std::int32_t, std::size_t> lengths;
    for (const OperationRow& operation : operations) ++lengths[operation.phase];
    const std::size_t length = lengths.begin()->second;
    section_->pipeline.add_rank(operations.first(length), first_in_section_, ideal_);
    const auto is_alike = [&](const auto& step) { return step.second == length; };
    section_->steps = std::min(section_->steps, std::ranges::count_if(lengths, is_alike));
  }

  void leave_section() {
    if (!section_) return;
    section_->compute = std::max(section_->compute, compute_);
    if (const auto rates = network_.line_rates()) {
      const Seconds own = compute_ + own_bytes_ * (Bytes{1} / rates->first);
      section_->serial = std::max(section_->serial, own);
    }
    section_->is_serial &= streams_.size() == 1;
    if (std::exchange(has_pipeline_, false)) add_pipeline();
    owner_.has_overlap_ |= streams_.size() > 1 && compute_ > Seconds{0};
    compute_ = Seconds{0};
    own_bytes_ = 0;
    ideal_.clear();
    for (RowSums& row : section_->rows) row.end_rank();
    streams_.clear();
  }

  PhaseTimes& owner_;
  const Network& network_;
  int rank_;
  const trace::RankTrace& trace_;
  std::vector<PortBytes> bytes_;
  std::size_t next_bytes_ = 0;
  std::vector<RowSums*> row_of_;
  std::vector<Seconds> path_end_;

  Section* section_ = nullptr;
  std::int64_t first_in_section_ = 0;
  Seconds compute_{0};
  double own_bytes_ = 0;  ///< S x algo_factor, of collectives and pipeline sends.
  std::vector<Seconds> ideal_;
  bool has_pipeline_ = false;
  std::map<trace::Text, StreamState> streams_;
};

void PhaseTimes::add_rank(int rank, const trace::RankTrace& trace) {
  RankPass{*this, rank, trace}.run();
}

JobTimes PhaseTimes::times_of(const Section& section, std::span<const CollectiveRow> rows) const {
  JobTimes times{section.name, section.compute, from_ns(section.end_ns - section.start_ns)};
  times.is_serial = section.is_serial;
  if (!survey_.network.line_rates()) return times;
  times.roofline = section.serial;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (section.rows[i].is_uneven()) *times.roofline += *rows[i].roofline_time * rows[i].iterations;
  }
  times.fabric_bound = section.longest_path;
  if (const auto step = section.pipeline.step()) {
    times.fabric_bound = std::max(*times.fabric_bound, step->at_line_rate * section.steps);
  }
  const std::optional<Seconds> busiest = section.nic_bytes.busiest_time(survey_.network);
  times.fabric_bound = std::max(times.fabric_bound, busiest);
  times.uses_fabric = busiest.has_value();
  return times;
}

std::optional<double> PhaseTimes::bubble(const std::string& phase) const {
  for (const auto& [number, section] : sections_) {
    if (section.name != phase) continue;
    if (const auto step = section.pipeline.step()) return step->bubble;
  }
  return std::nullopt;
}

std::map<std::int32_t, Seconds> PhaseTimes::durations() const {
  std::map<std::int32_t, Seconds> all;
  for (const auto& [number, section] : sections_) {
    if (number < survey_.cutoff.section) all[number] = from_ns(section.end_ns - section.start_ns);
  }
  return all;
}

void PhaseTimes::finish(const Conditions& conditions, Report& report) const {
  report.job = sections_.empty() ? JobTimes{} : nothing_yet("");
  for (const auto& [number, section] : sections_) {
    const std::size_t first_row = report.collectives.size();
    for (const RowSums& row : section.rows) {
      report.collectives.push_back(
          row.finish({survey_.network, conditions.timed, conditions.bytes_known,
                      !survey_.may_lack_messages, section.rows.size() == 1}));
    }
    JobTimes times = times_of(section, std::span{report.collectives}.subspan(first_row));
    if (survey_.run.is_predicted) times.predicted = times.jct;
    if (!conditions.timed) times.jct.reset();
    if (!conditions.bytes_known || survey_.may_lack_messages) times.fabric_bound.reset();
    // A job's time runs until its last rank has finished, so a part of one has none.
    if (!conditions.all_ranks || number >= survey_.cutoff.section)
      times = {times.name, times.compute};

    if (report.phases.empty() || report.phases.back().name != section.name) {
      report.phases.push_back(nothing_yet(section.name));
    }
    report.phases.back() += times;
    report.job += times;
  }
  if (!report.complete) report.job = {"", report.job.compute};
}

}  // namespace fabscope
