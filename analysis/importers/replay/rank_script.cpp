#include "analysis/importers/replay/rank_script.h"

#include <algorithm>

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

using trace::OperationRow;
using trace::unknown;

class Reader {
 public:
  Reader(const trace::RankTrace& trace, RankScript& own)
      : trace_{trace}, own_{own}, totals_(trace.operations.size()) {
    for (const trace::TotalRow& total : trace.totals) {
      if (total.origin != trace.integer("rank") || total.connection == unknown) continue;
      if (total.operation >= 0 && total.operation < std::ssize(totals_))
        totals_[total.operation].push_back(&total);
    }
  }

  /// The measured iterations, with their streams, their order and their configured compute.
  void read_emulated() {
    Script& script = own_.script;
    std::vector<int> action_of(trace_.operations.size(), -1);
    std::map<int, std::int32_t> sections;  // That each stream has reached.
    int section_end = -1;
    for (std::size_t id = 0; id < trace_.operations.size(); ++id) {
      const OperationRow& operation = trace_.operations[id];
      if (operation.phase == unknown || trace_.phases[operation.phase].warmup) continue;
      const trace::PhaseRow& phase = trace_.phases[operation.phase];
      auto& iterations = own_.iterations;
      if (!iterations.empty() && iterations.back().first != phase.section)
        section_end = static_cast<int>(script.actions.size()) - 1;
      if (iterations.empty() || iterations.back() != std::pair{phase.section, phase.iteration})
        iterations.emplace_back(phase.section, phase.iteration);

      Action action = emulated(operation, id);
      action.stream = script.stream(std::string{operation.stream});
      action.iteration = static_cast<int>(iterations.size()) - 1;
      if (operation.after != unknown) action.after = action_of[operation.after];
      // In place of the barrier between two sections.
      if (std::exchange(sections[action.stream], phase.section) != phase.section)
        action.after = std::max(action.after, section_end);
      action_of[id] = script.add(std::move(action));
    }
  }

  void read_traced(std::map<std::string, std::int64_t>& left_out) {
    std::vector<TimedAction> timeline;
    std::map<std::pair<std::uint64_t, std::int64_t>, std::size_t> launches;
    for (std::size_t id = 0; id < trace_.operations.size(); ++id) {
      const OperationRow& operation = trace_.operations[id];
      if (operation.ranks < 2 || operation.size_bytes == 0 || operation.is_to_itself()) continue;
      if (operation.size_bytes < 0 ||
          (!operation.is_message() && !find_collective(operation.kind))) {
        ++left_out[std::string{operation.kind}];
        continue;
      }
      const auto [start_ns, end_ns] = times(operation, id);
      if (!operation.is_message()) {
        timeline.push_back({start_ns, end_ns, {call(operation), 0, group_of(operation)}});
        continue;
      }
      const auto [place, is_new] =
          launches.try_emplace({operation.communicator, operation.batch}, timeline.size());
      if (is_new)
        timeline.push_back({start_ns,
                            end_ns,
                            {Action::Messages{std::string{replayed_messages}, Datatype::uint8}, 0,
                             group_of(operation)}});
      TimedAction& launch = timeline[place->second];
      launch.start_ns = std::min(launch.start_ns, start_ns);
      launch.end_ns = std::max(launch.end_ns, end_ns);
      auto& messages = std::get<Action::Messages>(launch.action.work);
      (operation.kind == "send" ? messages.sends : messages.receives)
          .push_back({operation.peer, {static_cast<std::uint64_t>(operation.size_bytes)}});
    }
    add_timeline(own_.script, std::move(timeline));
  }

 private:
  /// By its kernel, or else by its transfers.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> times(const OperationRow& operation,
                                                            std::size_t id) const {
    if (operation.end_ns != unknown) return {operation.start_ns, operation.end_ns};
    std::int64_t start_ns = INT64_MAX, end_ns = operation.enqueued_ns;
    for (const trace::TotalRow* total : totals_[id]) {
      // A receive is posted long before its kernel runs.
      const bool sends = trace_.connections[total->connection].direction == trace::sending;
      start_ns =
          std::min(start_ns, sends ? total->first_posted_ns
                                   : std::max(total->first_completed_ns, total->first_posted_ns));
      end_ns = std::max(end_ns, total->last_completed_ns);
    }
    return {std::min(start_ns, end_ns), end_ns};
  }

  static Datatype type_of(const OperationRow& operation) {
    if (operation.datatype == "bytes" || operation.datatype.empty()) return Datatype::uint8;
    const Datatype type = parse_datatype(operation.datatype);
    return is_reducible(type) || operation.is_emulated() ? type : Datatype::uint8;
  }

  static Action::Call call(const OperationRow& operation) {
    const Collective kind = *find_collective(operation.kind);
    return {kind,
            type_of(operation),
            {static_cast<std::uint64_t>(operation.size_bytes)},
            kind == Collective::broadcast ? operation.peer : 0};
  }

  Action emulated(const OperationRow& operation, std::size_t id) {
    // The kernels that move tokens take the time that they took.
    if (operation.ranks < 2 || operation.size_bytes == 0) {
      const bool is_kernel = operation.kind != "compute" && operation.ranks < 1;
      return {Compute{
          from_ns(is_kernel ? operation.end_ns - operation.start_ns : operation.compute_ns)}};
    }
    if (find_collective(operation.kind)) return {call(operation), 0, group_of(operation)};
    std::array<std::map<int, std::uint64_t>, 2> bytes;
    std::array<std::int64_t, 2> sums{};
    for (const trace::TotalRow* total : totals_[id]) {
      const trace::ConnectionRow& connection = trace_.connections[total->connection];
      bytes[connection.direction != trace::sending][connection.peer] += total->bytes;
      sums[connection.direction != trace::sending] += total->bytes;
    }
    if (sums != std::array{operation.sent_bytes, operation.received_bytes}) {
      throw InputError{
          "some of its messages did not pass the plugin as they were, as over NVLink, so their "
          "peers are not known. Run its workload again instead."};
    }
    Action::Messages messages{std::string{operation.kind}, type_of(operation)};
    for (const auto& [peer, size] : bytes[0]) messages.sends.push_back({peer, {size}});
    for (const auto& [peer, size] : bytes[1]) messages.receives.push_back({peer, {size}});
    return {std::move(messages), 0, group_of(operation)};
  }

  int group_of(const OperationRow& operation) {
    const auto place = std::ranges::find(own_.groups, operation.communicator,
                                         &RankScript::Membership::communicator) -
                       own_.groups.begin();
    if (place == std::ssize(own_.groups)) {
      // Format 1 has no member, but the world's is the rank.
      const auto member =
          operation.group == "world" ? static_cast<int>(trace_.integer("rank")) : operation.member;
      own_.groups.push_back({operation.communicator, operation.ranks, member});
      own_.script.groups.push_back({std::string{operation.group}});
    }
    return static_cast<int>(place);
  }

  const trace::RankTrace& trace_;
  RankScript& own_;
  std::vector<std::vector<const trace::TotalRow*>> totals_;  ///< By operation.
};

}  // namespace

RankScript::RankScript(const trace::RankTrace& trace, std::map<std::string, std::int64_t>& left_out)
    : is_emulated{!trace.text("workloads").empty()} {
  Reader reader{trace, *this};
  if (is_emulated) {
    reader.read_emulated();
  } else {
    reader.read_traced(left_out);
  }
  if (script.streams.empty()) script.stream("compute");
}

}  // namespace fabscope
