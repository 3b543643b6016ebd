#include "analysis/metrics/traced_rows.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/metrics/formulas.h"
#include "analysis/metrics/row_sums.h"
#include "workloads/collective.h"

namespace fabscope {
namespace {

using trace::OperationRow;
using trace::Text;
using trace::unknown;

constexpr Text messages_name = "sendrecv";

/// From the earliest start to the latest end.
struct Span {
  void add(std::int64_t start, std::int64_t end) {
    start_ns = std::min(start_ns, start);
    end_ns = std::max(end_ns, end);
  }
  [[nodiscard]] bool is_known() const { return start_ns <= end_ns; }

  std::int64_t start_ns = INT64_MAX;
  std::int64_t end_ns = unknown;
};

using Member = std::pair<std::uint64_t, std::int32_t>;

Member member_of(const OperationRow& operation) {
  return {operation.communicator, operation.member};
}

}  // namespace

struct TracedRows::Part {
  void add(const OperationRow& operation, std::span<const PortBytes> bytes) {
    (operation.kind == "recv" ? received : sent) += operation.size_bytes;
    fabric_bytes += Payload::sent(operation, bytes);
    has_kernel &= operation.end_ns != unknown;
    kernel.add(operation.start_ns, operation.end_ns);
    // A receive is posted long before its kernel runs, so it marks no start.
    for (const PortBytes& part : bytes) {
      transfers.add(part.sent && part.first_ns != unknown ? part.first_ns : INT64_MAX,
                    part.last_completed_ns);
    }
  }
  [[nodiscard]] bool has_run() const { return has_kernel || transfers.end_ns != unknown; }

  const OperationRow* first;
  std::int64_t sent = 0;
  std::int64_t received = 0;
  Payload fabric_bytes{};
  bool has_kernel = true;
  Span kernel{}, transfers{};
};

void TracedRows::Times::add(std::int64_t time_ns) {
  ++members;
  fastest_ns = std::min(fastest_ns, time_ns);
  slowest_ns = std::max(slowest_ns, time_ns);
}

std::vector<TracedRows::Part> TracedRows::parts_of(const trace::RankTrace& trace,
                                                   std::span<const PortBytes> bytes) {
  std::vector<Part> parts;
  std::map<std::pair<Member, std::int64_t>, std::size_t> launches;
  for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
    const OperationRow& operation = trace.operations[id];
    if (operation.ranks < 1 || operation.size_bytes < 0 || operation.is_to_itself()) continue;
    std::size_t index = parts.size();
    if (operation.is_message() && operation.batch != unknown) {
      index = launches.try_emplace({member_of(operation), operation.batch}, index).first->second;
    }
    if (index == parts.size()) parts.push_back({&operation});
    const auto own = std::ranges::equal_range(bytes, id, {}, &PortBytes::operation);
    parts[index].add(operation, {own.begin(), own.end()});
  }
  if (trace.integer("complete")) return parts;

  // A communicator's launches run in order, so all before the last one that began are over.
  const std::int64_t as_of_ns = trace.integer("as_of_ns", INT64_MAX);
  std::map<Member, std::int64_t> last_begun;
  for (const Part& part : parts) {
    if (part.has_run() && part.transfers.end_ns <= as_of_ns)
      last_begun[member_of(*part.first)] = part.first->batch;
  }
  std::erase_if(parts, [&](const Part& part) {
    const auto last = last_begun.find(member_of(*part.first));
    return last == last_begun.end() || part.first->batch >= last->second;
  });
  return parts;
}

void TracedRows::add_rank(int rank, const trace::RankTrace& trace) {
  for (const OperationRow& operation : trace.operations) {
    if (operation.ranks < 1) continue;
    const auto entry = communicators_.try_emplace(
        operation.communicator,
        Communicator{std::string{operation.group}, operation.ranks, communicators_.size()});
    // Release 0.1 recorded no member, and had one in a process.
    entry.first->second.members.insert(operation.member == unknown ? rank : operation.member);
  }
  // Without kernel times, a graph's replays all have one sequence number.
  std::map<std::pair<Member, Text>, std::pair<std::int64_t, int>> latest;
  for (const Part& part : parts_of(trace, port_bytes(rank, trace, survey_))) {
    const OperationRow& first = *part.first;
    auto& [sequence, repeats] =
        latest.try_emplace({member_of(first), first.kind}, INT64_MIN, 0).first->second;
    repeats = std::exchange(sequence, first.sequence) == first.sequence ? repeats + 1 : 0;
    add(part, first.phase == unknown ? "" : trace.phases[first.phase].name, repeats);
  }
}

void TracedRows::add(const Part& part, Text phase, int repeat) {
  const OperationRow& first = *part.first;
  Communicator& communicator = communicators_.at(first.communicator);
  const bool is_message = first.is_message();
  Sample& sample = is_message
                       ? communicator.messages.emplace_back()
                       : communicator.collectives[{pool_(first.kind), first.sequence, repeat}];
  if (sample.members++ == 0) {
    sample.size = std::max(part.sent, part.received);
    const auto size_class =
        static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(sample.size)));
    sample.kind = &*kinds_
                        .insert({first.communicator, pool_(phase),
                                 is_message ? messages_name : pool_(first.kind),
                                 is_message ? size_class : sample.size, pool_(first.datatype),
                                 pool_(first.algorithm), is_message ? "" : pool_(first.protocol)})
                        .first;
  }
  sample.offered += static_cast<std::uint64_t>(part.sent);
  sample.fabric_bytes += part.fabric_bytes;
  sample.most_fabric_bytes = std::max(sample.most_fabric_bytes, part.fabric_bytes.nearest());
  if (part.has_kernel) sample.kernel.add(part.kernel.end_ns - part.kernel.start_ns);
  if (part.transfers.is_known())
    sample.transfers.add(part.transfers.end_ns - part.transfers.start_ns);
}

CollectiveRow TracedRows::row_of(const Communicator& communicator,
                                 const std::vector<const Sample*>& samples, Text timed_by,
                                 bool bytes_known) const {
  const Kind& kind = *samples.front()->kind;
  CollectiveRow row{.collective = std::string{kind.collective},
                    .phase = std::string{kind.phase},
                    .group = communicator.name,
                    .datatype = std::string{kind.datatype},
                    .algorithm = std::string{kind.algorithm},
                    .protocol = std::string{kind.protocol},
                    .ranks = communicator.ranks,
                    .iterations = std::ssize(samples),
                    .communicator = kind.communicator,
                    .timed_by = std::string{timed_by}};
  Sample sum;
  std::vector<Seconds> slowest;
  Seconds fastest{0};
  for (const Sample* sample : samples) {
    sum.members += sample->members;
    sum.size += sample->size;
    sum.offered += sample->offered;
    sum.fabric_bytes += sample->fabric_bytes;
    sum.most_fabric_bytes = std::max(sum.most_fabric_bytes, sample->most_fabric_bytes);
    const Times& times = timed_by == "kernel" ? sample->kernel : sample->transfers;
    slowest.push_back(from_ns(times.slowest_ns));
    fastest += from_ns(times.fastest_ns) / samples.size();
  }
  row.size = {static_cast<std::uint64_t>(sum.size / row.iterations)};
  const std::optional<Collective> known = find_collective(kind.collective);
  const bool is_message = kind.collective == messages_name;
  if (known) row.algo_factor = algo_factor(*known, row.ranks);
  // CollNet's bytes pass no net plugin.
  if (bytes_known && !kind.algorithm.starts_with("COLLNET") &&
      !(is_message && survey_.may_lack_messages)) {
    set_fabric_bytes(row, sum.fabric_bytes, sum.most_fabric_bytes, sum.members, sum.offered);
  }
  if (timed_by.empty()) return row;
  row.time = time_statistics(std::move(slowest));
  // Of any other kind, S is not known to be what NCCL counts.
  if (!known && !is_message && kind.collective != "reduce") return row;
  row.bandwidth = bandwidth(row, row.time->mean);
  if (const auto rates = survey_.network.line_rates(); rates && row.fabric_bytes_mean != 0.0) {
    row.roofline_time = roofline_jct(Seconds{0}, row.size, row.algo_factor, rates->first);
  }
  // A root, or a rank that only sends, can finish long before the data has arrived.
  if (known && known != Collective::broadcast && timed_by == "kernel") {
    row.fastest_time = fastest;
    row.fastest_bandwidth = bandwidth(row, fastest);
  }
  return row;
}

std::vector<CollectiveRow> TracedRows::finish(bool bytes_known) const {
  std::map<std::tuple<std::size_t, Kind, Text>, std::vector<const Sample*>> samples_by_row;
  for (const auto& entry : communicators_) {
    const Communicator& communicator = entry.second;
    const auto add = [&](const Sample& sample) {
      const Text timed_by = sample.kernel.members == sample.members ? "kernel"
                            : sample.transfers.members > 0          ? "transfers"
                                                                    : "";
      samples_by_row[{communicator.order, *sample.kind, timed_by}].push_back(&sample);
    };
    for (const auto& [key, sample] : communicator.collectives) {
      if (sample.members == std::ssize(communicator.members)) add(sample);
    }
    std::ranges::for_each(communicator.messages, add);
  }
  std::vector<CollectiveRow> rows;
  rows.reserve(samples_by_row.size());
  for (const auto& [key, samples] : samples_by_row) {
    rows.push_back(row_of(communicators_.at(std::get<Kind>(key).communicator), samples,
                          std::get<Text>(key), bytes_known));
  }
  return rows;
}

}  // namespace fabscope
