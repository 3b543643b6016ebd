#include "tests/diagnosis/synthetic_run.h"

#include <algorithm>
#include <cmath>

#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

using trace::RankTrace;
using trace::unknown;
using Flow = SyntheticRun::Flow;
using Stop = SyntheticRun::Stop;

constexpr double port_bytes = 500e6;
constexpr double wire_ns = SyntheticRun::wire_s * 1e9 * (1 + SyntheticRun::headers);
constexpr std::int64_t origin_ns = 1'000'000'000'000;
constexpr std::int64_t silence_ns = 5'000'000'000;

/// One rank's view of a run.
class Tracer {
 public:
  Tracer(const SyntheticRun& run, int rank) : run_{run}, rank_{rank} {
    std::tuple<double, double, double> previous_pace;
    for (std::size_t i = 0; i < run.flows.size(); ++i) {
      const Flow& flow = run.flows[i];
      if (flow.from == rank || flow.to == rank) own_.push_back(i);
      const auto pace = std::tuple{flow.speed, flow.second_qp_speed, flow.cts_speed};
      if (i == 0 || pace != previous_pace)
        faulty_ns_ = std::max(faulty_ns_, arrival_ns(flow, run.pieces - 1, true));
      previous_pace = pace;
    }
    for (const auto& entry : run.overruns_ns) overrun_ns_ = std::max(overrun_ns_, entry.second);
    starts_ns_.push_back(origin_ns + (run.traced ? rank * 77'000'000'000 : value_of(run.skews_ns)));
    for (int i = 0; i < run.iterations; ++i)
      starts_ns_.push_back(met_ns(i) + (is_faulty(i) ? faulty_ns_ : std::llround(wire_ns)) +
                           4 * run.jitter_ns);
  }

  [[nodiscard]] RankTrace trace() const {
    RankTrace trace;
    describe(trace);
    for (int i = 0; i < run_.iterations + (run_.stop != Stop::none); ++i) add_iteration(trace, i);
    add_counters(trace);
    trace.read_transfers = [*this](const auto& on_transfer, const auto& on_share) {
      for (int i = run_.capped_iterations; i < run_.iterations; ++i) {
        for (int piece = 0; piece < run_.pieces; ++piece) {
          for (int own = 0; own < std::ssize(own_); ++own) {
            const trace::TransferRow row = transfer(own, i, piece);
            on_transfer(row);
            for (int qp = 0; run_.queue_pairs > 1 && qp < run_.queue_pairs; ++qp)
              on_share(share(row, i, piece, qp));
          }
        }
      }
      if (run_.stop == Stop::none || rank_ == run_.absent_rank) return;
      for (int own = 0; own < std::ssize(own_); ++own) add_open(own, on_transfer);
    };
    return trace;
  }

 private:
  [[nodiscard]] std::int64_t value_of(const std::map<int, std::int64_t>& by_rank) const {
    return by_rank.contains(rank_) ? by_rank.at(rank_) : 0;
  }
  [[nodiscard]] bool is_faulty(int i) const {
    return i >= run_.first_faulty && i <= run_.last_faulty;
  }
  [[nodiscard]] std::int64_t come_ns(int i) const {
    return starts_ns_[i] + run_.compute_ns + (is_faulty(i) ? value_of(run_.overruns_ns) : 0);
  }
  [[nodiscard]] std::int64_t met_ns(int i) const {
    return starts_ns_[i] + run_.compute_ns + (is_faulty(i) ? overrun_ns_ : 0);
  }
  [[nodiscard]] std::int64_t operation_of(int i) const { return run_.traced ? i : 2 * i + 1; }

  /// These two count from the last member's start.
  [[nodiscard]] std::int64_t cts_ns(const Flow& flow, int piece, bool faulty) const {
    return faulty && flow.cts_speed > 0
               ? std::llround(piece * wire_ns / run_.pieces / flow.cts_speed)
               : 0;
  }
  [[nodiscard]] std::int64_t arrival_ns(const Flow& flow, int piece, bool faulty,
                                        bool on_first_qp = false) const {
    const double speed = !faulty ? 1 : flow.speed * (on_first_qp ? 1 : flow.second_qp_speed);
    const double each_ns = wire_ns / run_.pieces / speed;
    return std::max(std::llround((piece + 1) * each_ns),
                    cts_ns(flow, piece, faulty) + std::llround(each_ns));
  }

  [[nodiscard]] trace::TransferRow transfer(int own, int i, int piece) const {
    const Flow& flow = run_.flows[own_[own]];
    const bool sends = flow.from == rank_;
    const bool waits_for_room = run_.depth > 0 && piece >= run_.depth;
    const std::int64_t posted_ns =
        met_ns(i) +
        std::max(cts_ns(flow, piece, is_faulty(i)),
                 waits_for_room ? arrival_ns(flow, piece - run_.depth, is_faulty(i)) : 0);
    Random random{static_cast<std::int64_t>(own_[own]), i, piece};
    std::array<std::int64_t, 7> late_ns{};
    for (std::int64_t& draw : late_ns)
      draw = static_cast<std::int64_t>(random.below(run_.jitter_ns));
    const auto [clearing, readying, posting, arriving, returning, polling, far_polling] = late_ns;
    const std::int64_t done_ns = met_ns(i) + arrival_ns(flow, piece, is_faulty(i)) + arriving +
                                 (sends ? flow.return_ns + returning : 0);
    const std::int64_t ready_ns =
        (sends && !waits_for_room ? met_ns(i) : posted_ns) + (sends ? readying : clearing);
    return {.bytes = std::llround(port_bytes * flow.share / run_.pieces),
            .direction = sends ? trace::sending : trace::receiving,
            .peer = sends ? flow.to : flow.from,
            .origin = rank_,
            .operation = operation_of(i),
            .phase = i,
            .connection = own,
            .queue_pair = run_.queue_pairs > 1 ? unknown : 100,
            .ready_ns = ready_ns,
            .posted_ns = sends ? posted_ns + std::max(clearing, readying) + posting
                         : posted_ns == met_ns(i) ? come_ns(i) + clearing
                                                  : ready_ns,
            .completed_ns = done_ns + (sends ? polling : far_polling),
            .nic_completed_ns = done_ns,
            .sequence = std::int64_t{i} * run_.pieces + piece + 1};
  }

  [[nodiscard]] trace::ShareRow share(const trace::TransferRow& row, int i, int piece,
                                      int qp) const {
    const std::int64_t done_ns =
        met_ns(i) + arrival_ns(run_.flows[own_[row.connection]], piece, is_faulty(i), qp == 0);
    return {row.connection,
            0,
            row.sequence,
            row.operation,
            i,
            100 + qp,
            row.bytes / run_.queue_pairs,
            done_ns,
            done_ns};
  }

  void add_open(int own, const std::function<void(const trace::TransferRow&)>& visit) const {
    trace::TransferRow row = transfer(own, run_.iterations, 0);
    const bool sends = row.direction == trace::sending;
    if (run_.stop == Stop::one_rank_absent && row.peer != run_.absent_rank) return;
    if (sends && row.peer == run_.absent_rank) row.posted_ns = unknown;
    row.completed_ns = row.nic_completed_ns = unknown;
    visit(row);
  }

  void describe(RankTrace& trace) const {
    trace.attributes = {
        {"rank", std::int64_t{rank_}},
        {"ranks", std::int64_t{run_.ranks}},
        {"complete", std::int64_t{run_.stop == Stop::none}},
        {"capped_transfers", run_.capped_iterations * run_.pieces * std::ssize(own_)},
        {"transport", "verbs"},
        {"host", "host" + std::to_string(rank_)}};
    if (run_.traced) {
      trace.attributes["pid"] = std::int64_t{1};
      // The wall clocks differ by milliseconds.
      trace.attributes["clock_zero_unix_ns"] = 5 * origin_ns - starts_ns_[0] + rank_ * 1'000'000;
    } else {
      trace.clock = {{origin_ns, 0, rank_ == 0 ? 0 : 5000}};
    }
    trace.devices = {{.name = "mlx5_0",
                      .pci_path = "0000:17:00.0",
                      .port = 1,
                      .mtu = 4096,
                      .line_rate_bits_per_s = run_.has_line_rate ? 400'000'000'000 : unknown,
                      .link = "RoCE v2"}};
    for (const std::size_t index : own_) {
      const Flow& flow = run_.flows[index];
      const bool sends = flow.from == rank_;
      trace.connections.push_back({.direction = sends ? trace::sending : trace::receiving,
                                   .peer = sends ? flow.to : flow.from,
                                   .device = 0,
                                   .flows = run_.queue_pairs,
                                   .pair = (index + 1) * 0x9E37'79B9'7F4A'7C17,
                                   .timestamps = "hardware"});
    }
  }

  void add_iteration(RankTrace& trace, int i) const {
    const bool ends = i < run_.iterations;
    const std::int64_t end_ns = ends ? starts_ns_[i + 1] : unknown;
    trace.phases.push_back(
        {"step", "measured", i, 0, run_.traced ? unknown : 1, starts_ns_[i], end_ns});
    if (!run_.traced) {
      trace.operations.push_back({.kind = "compute",
                                  .stream = "main",
                                  .phase = i,
                                  .ranks = 0,
                                  .compute_ns = run_.compute_ns,
                                  .start_ns = starts_ns_[i],
                                  .end_ns = come_ns(i)});
    }
    if (!ends && rank_ == run_.absent_rank) return;
    trace.operations.push_back({.kind = trace.pool(run_.kind),
                                .group = "world",
                                .stream = "main",
                                .phase = i,
                                .ranks = run_.ranks,
                                .communicator = 7,
                                .sequence = i,
                                .size_bytes = 500'000'000,
                                .compute_ns = run_.traced ? unknown : 0,
                                .start_ns = ends ? come_ns(i) : unknown,
                                .end_ns = end_ns,
                                .member = rank_});
    for (int own = 0; ends && own < std::ssize(own_); ++own) {
      const trace::TransferRow first = transfer(own, i, 0);
      trace.totals.push_back({rank_, operation_of(i), own, run_.pieces, first.bytes * run_.pieces,
                              first.posted_ns, transfer(own, i, run_.pieces - 1).completed_ns,
                              first.ready_ns, first.completed_ns});
    }
  }

  void add_counters(RankTrace& trace) const {
    std::map<std::string, std::uint64_t> rises{{"rdma_tx_packets", 1'000'000}};
    if (run_.counters.contains(rank_))
      rises.insert(run_.counters.at(rank_).begin(), run_.counters.at(rank_).end());
    const bool is_silent = run_.stop != Stop::none && run_.stop != Stop::killed;
    const std::int64_t from_ns = starts_ns_.front();
    const std::int64_t to_ns = starts_ns_.back() + (is_silent ? silence_ns : run_.compute_ns);
    for (std::int64_t reading = 0; reading <= 4; ++reading) {
      for (const auto& [name, rise] : rises) {
        trace.counters.push_back(
            {trace.pool(name), 0, from_ns + (to_ns - from_ns) * reading / 4, rise * reading / 4});
      }
    }
    for (const auto& [name, rise] : rises) {
      for (const std::int32_t phase : {unknown, 0})
        trace.counter_deltas.push_back({trace.pool(name), 0, phase, from_ns, to_ns, rise});
    }
  }

  const SyntheticRun& run_;
  int rank_;
  std::vector<std::size_t> own_;  ///< The flow on each connection.
  std::int64_t faulty_ns_ = 0;
  std::int64_t overrun_ns_ = 0;
  std::vector<std::int64_t> starts_ns_;
};

}  // namespace

SyntheticRun SyntheticRun::ring(int ranks) {
  SyntheticRun run{ranks, "allreduce"};
  for (int rank = 0; rank < ranks; ++rank) run.flows.push_back({rank, (rank + 1) % ranks, 1});
  return run;
}

SyntheticRun SyntheticRun::all_to_all(int ranks) {
  SyntheticRun run{ranks, "alltoall"};
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      if (from != to) run.flows.push_back({from, to, 1.0 / (ranks - 1)});
    }
  }
  return run;
}

SyntheticRun SyntheticRun::all_to_one(int ranks) {
  SyntheticRun run = all_to_all(ranks);
  std::erase_if(run.flows, [](const Flow& flow) { return flow.to != 0; });
  return run;
}

Flow& SyntheticRun::flow(int from, int to) {
  return *std::ranges::find_if(flows,
                               [&](const Flow& one) { return one.from == from && one.to == to; });
}

SyntheticRun& SyntheticRun::slow_down(int from, int to, double speed) {
  for (Flow& one : flows) {
    if ((from < 0 || one.from == from) && (to < 0 || one.to == to)) one.speed = speed;
  }
  return *this;
}

RankTrace SyntheticRun::trace_of(int rank) const { return Tracer{*this, rank}.trace(); }

Report SyntheticRun::report(const DiagnosisLimits& limits) const {
  return report_with([](int, RankTrace&) {}, limits);
}

Report SyntheticRun::report_with(const std::function<void(int, RankTrace&)>& change,
                                 const DiagnosisLimits& limits) const {
  TraceSource source{.load =
                         [&](int rank, bool) {
                           RankTrace trace = trace_of(rank);
                           change(rank, trace);
                           return trace;
                         },
                     .diagnosis_limits = limits};
  for (int rank = 0; rank < ranks; ++rank) source.ranks.push_back(rank);
  return analyze(source);
}

}  // namespace fabscope::testing
