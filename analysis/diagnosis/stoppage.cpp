#include "analysis/diagnosis/stoppage.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnosis/thresholds.h"
#include "analysis/render/format.h"
#include "analysis/trace/counter_series.h"

namespace fabscope::causes {
namespace {

using trace::OperationRow;
using trace::unknown;

constexpr auto min_silence_ns = static_cast<std::int64_t>(1e9 * thresholds.min_silence_s);
constexpr auto min_traced_silence_ns =
    static_cast<std::int64_t>(1e9 * thresholds.min_traced_silence_s);

std::string describe(const OperationRow& operation, const trace::RankTrace& trace) {
  std::string text{operation.kind};
  if (operation.sequence != unknown) text += fmt::format(" number {}", operation.sequence);
  if (!operation.group.empty()) text += fmt::format(" of group {}", operation.group);
  if (operation.phase == unknown) return text;
  const trace::PhaseRow& phase = trace.phases[operation.phase];
  return fmt::format("{} (phase {}, {}iteration {})", text, phase.name,
                     phase.kind == "warmup" ? "warm-up " : "", phase.iteration);
}

}  // namespace

class Stoppage::RankPass {
 public:
  RankPass(Stoppage& owner, int rank, const trace::RankTrace& trace)
      : owner_{owner},
        rank_{rank},
        trace_{trace},
        standing_{owner.ranks_[rank]},
        has_transfers_(trace.operations.size()) {}

  void run(const std::vector<trace::TransferRow>& last) {
    standing_.has_exited = trace_.integer("complete") != 0;
    for (const trace::TotalRow& total : trace_.totals) {
      progress_ns_ = std::max(progress_ns_, total.last_completed_ns);
    }
    for (const trace::TransferRow& row : last) add(row);
    for (auto& entry : waits_) standing_.waits.push_back(std::move(entry.second));
    follow_operations();
    time_silence();
  }

 private:
  void add(const trace::TransferRow& row) {
    const Channel channel{trace_.connections[row.connection].pair, row.tag};
    const bool sends = row.direction == trace::sending;
    const bool is_own =
        row.origin == rank_ && row.operation >= 0 && row.operation < std::ssize(has_transfers_);
    if (is_own) has_transfers_[row.operation] = true;
    if (row.posted_ns != unknown && channel.first != 0) {
      std::int64_t& newest = standing_.posted[sends][channel];
      newest = std::max(newest, row.sequence);
    }
    if (row.completed_ns != unknown) return;
    const auto known = waits_.find({row.connection, row.tag});
    if (known != waits_.end() && known->second.sequence < row.sequence) return;
    Wait wait{channel, row.sequence, row.peer, sends, "an operation"};
    if (is_own) {
      const OperationRow& operation = trace_.operations[row.operation];
      wait.operation = describe(operation, trace_);
      if (operation.phase != unknown) wait.phase = trace_.phases[operation.phase].name;
      if (operation.sequence != unknown && !operation.is_message())
        wait.collective = {{operation.communicator, std::string{operation.kind}},
                           operation.sequence};
    }
    waits_.insert_or_assign({row.connection, row.tag}, std::move(wait));
  }

  void follow_operations() {
    std::set<trace::Text> busy_streams, busy_groups;
    std::int64_t last_end_ns = unknown;
    for (std::size_t id = 0; id < trace_.operations.size(); ++id) {
      const OperationRow& operation = trace_.operations[id];
      if (operation.sequence != unknown && !operation.is_message()) {
        // NCCL numbers the calls of a group in an order of its own.
        auto& newest = standing_.called[{operation.communicator, std::string{operation.kind}}];
        newest = std::max(newest, operation.sequence);
      }
      standing_.communicators.insert(operation.communicator);
      last_end_ns = std::max(last_end_ns, operation.end_ns);
      owner_.longest_compute_ns_ = std::max(owner_.longest_compute_ns_, operation.compute_ns);
      if (operation.end_ns != unknown || !operation.is_emulated()) continue;
      const bool is_first = busy_streams.insert(operation.stream).second;
      const bool is_first_of_group =
          operation.ranks < 1 || busy_groups.insert(operation.group).second;
      if (!is_first || !is_first_of_group || has_transfers_[id] ||
          (operation.after != unknown && trace_.operations[operation.after].end_ns == unknown)) {
        continue;
      }
      standing_.has_work_left = true;
      if (operation.ranks < 1) standing_.computing = describe(operation, trace_);
    }
    progress_ns_ = std::max(progress_ns_, last_end_ns);
  }

  void time_silence() {
    const std::int64_t seen_ns = trace_.last_seen_ns();
    if (progress_ns_ == unknown) {
      for (const trace::ConnectionRow& connection : trace_.connections)
        progress_ns_ = std::max(progress_ns_, connection.opened_ns);
    }
    if (seen_ns == unknown || progress_ns_ == unknown) return;
    standing_.silence_ns = std::max<std::int64_t>(seen_ns - progress_ns_, 0);
    standing_.progress_ns = progress_ns_;
    // In its second half, so that what led up to it is over.
    for (std::int32_t device = 0; device < std::ssize(trace_.devices); ++device) {
      const trace::CounterSeries series{trace_, device};
      if (series.times().empty()) continue;
      const std::int64_t lately_ns =
          std::max(progress_ns_ - min_silence_ns, series.times().front());
      standing_.lost_its_link |= series.delta("link_downs", lately_ns, seen_ns) > 0U;
      for (const trace::Text name : series.names()) {
        if (const auto rise = series.delta(name, seen_ns - *standing_.silence_ns / 2, seen_ns))
          standing_.in_silence.add(name, static_cast<double>(*rise));
      }
    }
  }

  Stoppage& owner_;
  int rank_;
  const trace::RankTrace& trace_;
  Standing& standing_;
  std::vector<bool> has_transfers_;
  std::map<std::pair<std::int32_t, std::int32_t>, Wait> waits_;
  std::int64_t progress_ns_ = unknown;
};

void Stoppage::add_rank(int rank, const trace::RankTrace& trace,
                        const std::vector<trace::TransferRow>& last) {
  RankPass{*this, rank, trace}.run(last);
}

/// Whether the peer did its part, so that the data or the CTS is lost on the way.
bool Stoppage::is_undelivered(const Wait& wait) const {
  const auto peer = ranks_.find(wait.peer);
  if (peer == ranks_.end()) return false;
  const auto& posted = peer->second.posted[!wait.sends];
  const auto newest = posted.find(wait.channel);
  return newest != posted.end() && newest->second >= wait.sequence;
}

std::optional<Finding> Stoppage::find_absent(const Places& places) const {
  // A rank that is waited for has an excuse if it waits itself. The surest sign wins.
  enum Sign { excused, has_no_trace, waits_for_nothing, never_started, never_called };
  std::tuple<Sign, int, const Wait*> best{excused, none, nullptr};
  std::map<int, std::set<int>> waiters;
  std::map<std::pair<Series, std::int64_t>, const Wait*> collectives;
  for (const auto& [rank, standing] : ranks_) {
    for (const Wait& wait : standing.waits) {
      if (wait.collective) collectives.try_emplace(*wait.collective, &wait);
      if (wait.peer == unknown || is_undelivered(wait)) continue;
      waiters[wait.peer].insert(rank);
      const auto peer = ranks_.find(wait.peer);
      const Sign sign = peer == ranks_.end()         ? has_no_trace
                        : peer->second.has_work_left ? never_started
                        : peer->second.waits.empty() ? waits_for_nothing
                                                     : excused;
      if (sign > std::get<0>(best)) best = {sign, wait.peer, &wait};
    }
  }
  for (const auto& [collective, wait] : collectives) {
    for (const auto& [rank, standing] : ranks_) {
      const auto called = standing.called.find(collective.first);
      const bool is_behind = called == standing.called.end()
                                 ? standing.communicators.contains(collective.first.first)
                                 : called->second < collective.second;
      if (is_behind && standing.waits.empty() && std::get<0>(best) < never_called)
        best = {never_called, rank, wait};
    }
  }
  const auto [sign, rank, wait] = best;
  if (sign == excused) return std::nullopt;
  Finding finding = places.finding_at(Cause::hang, rank, places.port_of(rank));
  if (!wait->phase.empty()) finding.phases = {wait->phase};
  if (!waiters[rank].empty()) finding.peer = *waiters[rank].begin();
  finding.summary = fmt::format("rank {}, which never entered {}", rank, wait->operation);
  finding.next_check =
      "Take that rank's stack (`py-spy dump`, or `gdb -p`), and look for GPU errors "
      "in its host's `dmesg`.";
  if (sign == has_no_trace) {
    finding.summary = fmt::format("rank {}, which others wait for in {}", rank, wait->operation);
    finding.evidence = "It has no trace here, so it may itself be waiting for another.";
    return finding;
  }
  const Standing& standing = ranks_.at(rank);
  // Nothing shows which of a host's ranks have entered a collective among themselves.
  for (const auto& [other, own] : ranks_) {
    if (other == rank || !standing.has_work_left || !own.has_work_left ||
        places.host_of(other) != finding.host)
      continue;
    finding.alternatives.push_back(
        {Cause::hang, other, fmt::format("rank {}, on the same host", other),
         "Take the stacks of all of them: one is not in the collective."});
  }
  finding.evidence =
      standing.has_exited           ? "Its process ended without it."
      : !standing.computing.empty() ? fmt::format("Its {} never ended.", standing.computing)
      : standing.has_work_left      ? "Its next operation was enqueued, and posted no transfer."
      : sign == never_called        ? "It never made the call."
                             : "It has no transfer open, so it waits for no peer on the network.";
  return finding;
}

std::optional<Finding> Stoppage::find_deadlock(const Places& places) const {
  std::vector<int> paused, pausing;
  for (const auto& [rank, standing] : ranks_) {
    const Signals& signals = standing.in_silence;
    if (signals.pauses_received + signals.pause_received_us > 0) paused.push_back(rank);
    if (signals.pauses_sent + signals.pause_sent_us > 0) pausing.push_back(rank);
  }
  if (paused.empty() && pausing.empty()) return std::nullopt;
  Finding finding{Cause::hang};
  finding.summary = "a PFC deadlock among the switches";
  finding.evidence = fmt::format(
      "Data was posted and never arrived. The ports of {} went on getting pauses, and no rank's "
      "sent any.",
      counted(std::ssize(paused), "rank"));
  finding.next_check =
      "Look for a cycle of paused queues among the switches, as after a reroute, and turn on their "
      "PFC watchdog.";
  if (!pausing.empty()) {
    finding = places.finding_at(Cause::pause_spreading, pausing[0], places.port_of(pausing[0]));
    finding.direction = "rx";
    finding.summary = fmt::format("a pause storm from rank {}'s NIC", pausing[0]);
    finding.evidence = fmt::format(
        "Data was posted and never arrived. Its port went on sending pauses, and those of {} got "
        "them.",
        counted(std::ssize(paused), "rank"));
    finding.next_check =
        "Check that NIC and its PCIe link, and turn on the switches' PFC watchdog.";
  }
  finding.observation_point = "endpoint and nic";
  return finding;
}

std::optional<Finding> Stoppage::find_dead_link(const Report& report, const Places& places,
                                                const Graph& graph) const {
  std::map<int, std::set<int>> cut_off;
  for (const auto& [rank, standing] : ranks_) {
    for (const Wait& wait : standing.waits) {
      if (!is_undelivered(wait)) continue;
      cut_off[rank].insert(wait.peer);
      cut_off[wait.peer].insert(rank);
    }
  }
  const std::vector<Signals> signals = signals_of(report, places, "");
  const auto down = std::ranges::max_element(signals, {}, &Signals::link_downs);
  const bool is_counted = down != signals.end() && down->link_downs > 0;
  if (cut_off.empty()) return std::nullopt;
  if (!is_counted) {
    if (auto deadlock = find_deadlock(places)) return deadlock;
    const std::vector<LinkSignals> links = graph.signals("", signals);
    const auto worst = std::ranges::max_element(links, {}, [](const LinkSignals& each) {
      return std::pair{each.downs, each.errors};
    });
    if (worst != links.end() && worst->downs + worst->errors > 0) {
      Finding finding =
          graph.finding_at(Cause::link_down, {static_cast<int>(worst - links.begin())});
      finding.summary = link_of(finding) + ", which stopped delivering";
      finding.evidence =
          "Transfers were posted and never arrived, and it counted errors or went down.";
      finding.next_check = link_down_check;
      return finding;
    }
  }
  const auto maximum =
      std::ranges::max_element(cut_off, {}, [](const auto& entry) { return entry.second.size(); });
  const int port =
      is_counted ? static_cast<int>(down - signals.begin()) : places.port_of(maximum->first);
  const int rank = is_counted ? places.ports()[port].ranks.front() : maximum->first;
  Finding finding = places.finding_at(Cause::link_down, rank, port);
  finding.direction = "both";
  finding.summary = fmt::format("rank {}'s link, which went down and stopped the job", rank);
  finding.evidence = fmt::format("Transfers with {} were posted and never arrived. {}",
                                 counted(std::ssize(cut_off[rank]), "peer"),
                                 is_counted ? "The port counted that its link went down."
                                            : "No port counted that its link went down.");
  finding.next_check = link_down_check;
  if (is_counted && !down->is_software) finding.observation_point = "endpoint and nic";
  if (is_counted) return finding;
  finding.summary = fmt::format("the path to rank {}, which stopped delivering", rank);
  if (maximum->second.size() == 1) finding.peer = *maximum->second.begin();
  finding.alternatives = {{Cause::hang, rank,
                           "a process that was frozen in the middle of an operation",
                           "Run `sendrecv` on these ranks: a dead path fails again."}};
  finding.alternatives.push_back({Cause::link_down, std::nullopt, "a link between the switches",
                                  "Run `sendrecv` between that rank and another on its own switch: "
                                  "only its own link fails again."});
  return finding;
}

std::optional<Finding> Stoppage::finish(const Report& report, const Places& places,
                                        const Graph& graph, bool links_only) const {
  // The rank that moved last decides. One that is frozen or has ended records no silence.
  std::optional<std::int64_t> silence_ns, since_unix_ns;
  std::int64_t waiting = 0;
  for (const auto& [rank, standing] : ranks_) {
    if (standing.waits.empty()) continue;
    ++waiting;
    if (standing.silence_ns <= silence_ns) continue;
    silence_ns = standing.silence_ns;
    if (const auto offset_ns = places.unix_offset_ns(rank))
      since_unix_ns = standing.progress_ns + *offset_ns;
  }
  const std::int64_t min_ns = std::max(
      report.run.is_traced() ? min_traced_silence_ns : min_silence_ns, longest_compute_ns_ * 3 / 2);
  const auto still_moves = [&](const auto& entry) {
    const Standing& standing = entry.second;
    return !standing.has_exited && standing.silence_ns && *standing.silence_ns < min_ns / 2;
  };
  const bool has_stopped = silence_ns >= min_ns && std::ranges::count_if(ranks_, still_moves) <= 1;

  std::optional<Finding> finding = find_dead_link(report, places, graph);
  // A port that went down fails a queue pair at once, with no silence.
  const bool is_counted = finding && finding->cause == Cause::link_down && finding->rank &&
                          ranks_.contains(*finding->rank) &&
                          ranks_.at(*finding->rank).lost_its_link;
  if (!has_stopped && (!is_counted || report.running)) return std::nullopt;
  if (!finding && links_only) return std::nullopt;
  if (!finding) finding = find_absent(places);
  if (!finding) {
    finding = Finding{Cause::hang};
    finding->summary = "ranks that wait for each other";
    finding->evidence = "Every rank that is waited for has transfers open itself.";
    finding->next_check = "Check that all ranks call the same operations in the same order.";
  }
  finding->lost = from_ns(silence_ns.value_or(0));
  finding->start_unix_ns = since_unix_ns;
  if (since_unix_ns) finding->end_unix_ns = *since_unix_ns + silence_ns.value_or(0);
  finding->evidence += fmt::format(" {} had transfers open, and nothing moved for {}.",
                                   counted(waiting, "rank"), to_text(finding->lost));
  return finding;
}

}  // namespace fabscope::causes
