#include "analysis/analyzers/common/traced_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <utility>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/common/row_sums.h"
#include "analysis/trace/kernel_times.h"
#include "workloads/core/collective.h"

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
    if (operation.is_message()) messages.push_back(&operation);
    sets_up |= operation.is_message() && operation.sequence == 0;
    fabric_bytes += Payload::sent(operation, bytes);
    on_ports.push_back(bytes);
    has_kernel &= operation.end_ns != unknown;
    kernel.add(operation.start_ns, operation.end_ns);
    // A receive is posted long before its kernel runs, so it marks no start.
    for (const PortBytes& part : bytes) {
      transfers.add(part.sent && part.first_ns != unknown ? part.first_ns : INT64_MAX,
                    part.last_completed_ns);
    }
  }
  [[nodiscard]] bool has_run() const { return has_kernel || transfers.end_ns != unknown; }

  /// What it puts on a link.
  [[nodiscard]] double bus_bytes() const {
    const std::optional<Collective> kind = find_collective(first->kind);
    return static_cast<double>(std::max(sent, received)) *
           (kind ? algo_factor(*kind, first->ranks) : 1);
  }

  /// How many messages it has to and from each other member, if that and their size are all alike.
  [[nodiscard]] int messages_to_each() const {
    const auto links = 2 * static_cast<std::size_t>(first->ranks - 1);
    if (links == 0 || messages.size() % links != 0) return 0;
    const auto each = static_cast<int>(messages.size() / links);
    std::vector<int> counts(links + 2);
    for (const OperationRow* message : messages) {
      const auto link = 2 * static_cast<std::size_t>(message->peer) + (message->kind == "send");
      if (message->size_bytes != first->size_bytes || message->peer < 0 || link >= counts.size() ||
          ++counts[link] > each) {
        return 0;
      }
    }
    return each;
  }

  [[nodiscard]] std::int64_t own_ns(const Span& launch) const {
    return std::llround(share * static_cast<double>(launch.end_ns - launch.start_ns));
  }

  const OperationRow* first;
  std::vector<const OperationRow*> messages{};  ///< Without those to the member itself.
  std::vector<std::span<const PortBytes>> on_ports{};
  bool sends_to_itself = false;
  bool sets_up = false;
  double share = 1;  ///< Of the time of its launch, which `kernel` and `transfers` then span.
  std::int64_t sent = 0;
  std::int64_t received = 0;
  Payload fabric_bytes{};
  bool has_kernel = true;
  Span kernel{}, transfers{};
};

void TracedRows::Times::add(std::int64_t time_ns) {
  ++members;
  sum_ns += time_ns;
  fastest_ns = std::min(fastest_ns, time_ns);
  slowest_ns = std::max(slowest_ns, time_ns);
}

std::vector<TracedRows::Part> TracedRows::parts_of(const trace::RankTrace& trace,
                                                   std::span<const PortBytes> bytes) {
  std::vector<Part> parts;
  std::map<std::pair<Member, std::int64_t>, std::size_t> launches;
  std::set<std::int64_t> launches_to_itself;
  for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
    const OperationRow& operation = trace.operations[id];
    if (operation.is_to_itself()) launches_to_itself.insert(operation.batch);
    if (operation.ranks < 1 || operation.size_bytes < 0 || operation.is_to_itself()) continue;
    std::size_t index = parts.size();
    if (operation.is_message() && operation.batch != unknown) {
      index = launches.try_emplace({member_of(operation), operation.batch}, index).first->second;
    }
    if (index == parts.size()) parts.push_back({&operation});
    const auto own = std::ranges::equal_range(bytes, id, {}, &PortBytes::operation);
    parts[index].add(operation, {own.begin(), own.end()});
  }
  std::set<std::tuple<Member, Text, Text, Text>> methods;
  for (Part& part : parts) {
    const OperationRow& first = *part.first;
    if (first.is_message()) {
      part.sends_to_itself = launches_to_itself.contains(first.batch);
    } else {
      part.sets_up =
          methods.insert({member_of(first), first.kind, first.algorithm, first.protocol}).second;
    }
  }
  if (!trace.integer("complete")) drop_unfinished(trace, parts);
  share_launches(parts);
  return parts;
}

/// A communicator's launches run in order, so all before the last one that began are over.
void TracedRows::drop_unfinished(const trace::RankTrace& trace, std::vector<Part>& parts) {
  const std::int64_t as_of_ns = trace.integer("as_of_ns", INT64_MAX);
  std::map<Member, const OperationRow*> last_begun;
  for (const Part& part : parts) {
    if (part.has_run() && part.transfers.end_ns <= as_of_ns)
      last_begun[member_of(*part.first)] = part.first;
  }
  // That one is over too if its kernel has ended.
  std::set<std::pair<Member, std::int64_t>> open;
  for (const Part& part : parts) {
    const auto last = last_begun.find(member_of(*part.first));
    if (!part.has_kernel && last != last_begun.end() && part.first->batch == last->second->batch)
      open.emplace(last->first, part.first->batch);
  }
  std::erase_if(parts, [&](const Part& part) {
    const auto last = last_begun.find(member_of(*part.first));
    return last == last_begun.end() || part.first->batch > last->second->batch ||
           open.contains({last->first, part.first->batch}) ||
           (has_only_its_call(*part.first) && part.first > last->second);
  });
}

/// What is launched together runs side by side on the same links, and each part seems to take about
/// as long as all. So they divide the launch's time by their bytes.
void TracedRows::share_launches(std::vector<Part>& parts) {
  std::vector<Part*> launched;
  for (Part& part : parts) {
    if (part.first->batch != unknown) launched.push_back(&part);
  }
  const auto launch_of = [](const Part* part) {
    return std::pair{part->first->batch, member_of(*part->first)};
  };
  std::ranges::sort(launched, {}, launch_of);
  for (auto first = launched.begin(), end = first; first != launched.end(); first = end) {
    Part whole{(*first)->first};
    double bytes = 0;
    for (; end != launched.end() && launch_of(*end) == launch_of(*first); ++end) {
      const Part& part = **end;
      bytes += part.bus_bytes();
      whole.has_kernel &= part.has_kernel;
      whole.sets_up |= part.sets_up;
      whole.kernel.add(part.kernel.start_ns, part.kernel.end_ns);
      whole.transfers.add(part.transfers.start_ns, part.transfers.end_ns);
    }
    for (Part* part : std::span{first, end}) {
      if (bytes > 0) part->share = part->bus_bytes() / bytes;
      part->has_kernel = whole.has_kernel;
      part->sets_up = whole.sets_up;
      part->kernel = whole.kernel;
      part->transfers = whole.transfers;
    }
  }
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
  // Without kernel times, a graph's replays all have one sequence number. A mere call has none.
  std::map<std::tuple<Member, Text, bool>, std::pair<std::int64_t, int>> latest;
  const std::vector<PortBytes> bytes = port_bytes(rank, trace, survey_);
  for (const Part& part : parts_of(trace, bytes)) {
    const OperationRow& first = *part.first;
    auto& [sequence, repeats] =
        latest.try_emplace({member_of(first), first.kind, has_only_its_call(first)}, INT64_MIN, 0)
            .first->second;
    repeats = std::exchange(sequence, first.sequence) == first.sequence ? repeats + 1 : 0;
    add(rank, part, first.phase == unknown ? "" : trace.phases[first.phase].name, repeats);
  }
}

TracedRows::Sample& TracedRows::sample_of(const Part& part, int repeat) {
  const OperationRow& first = *part.first;
  Communicator& communicator = communicators_.at(first.communicator);
  if (!first.is_message()) {
    return communicator.collectives[{pool_(first.kind), first.sequence, repeat}];
  }
  const std::pair shape{part.sent, part.messages_to_each()};
  // In place, an AllToAll has no message to the rank itself. Of two ranks it then looks like a
  // pipeline's exchange, and is known only by an earlier one of its size.
  if (shape.second == 0 ||
      (first.ranks == 2 && !part.sends_to_itself && !communicator.exchanges.contains(shape))) {
    return communicator.messages.emplace_back();
  }
  Exchanges& exchanges = communicator.exchanges[shape];
  const std::size_t index = exchanges.seen_by_member[first.member]++;
  return index < exchanges.samples.size() ? exchanges.samples[index]
                                          : exchanges.samples.emplace_back();
}

void TracedRows::add(int rank, const Part& part, Text phase, int repeat) {
  const OperationRow& first = *part.first;
  const bool is_message = first.is_message();
  Sample& sample = sample_of(part, repeat);
  sample.sets_up |= part.sets_up;
  sample.has_only_its_call = has_only_its_call(first);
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
    sample.nics = &nics_[sample.kind];
  }
  for (const std::span<const PortBytes> bytes : part.on_ports) sample.nics->bytes.add(bytes);
  sample.nics->bus_bytes[{rank, first.member}] += part.bus_bytes();
  sample.offered += static_cast<std::uint64_t>(part.sent);
  sample.fabric_bytes += part.fabric_bytes;
  sample.max_fabric_bytes = std::max(sample.max_fabric_bytes, part.fabric_bytes.nearest());
  if (part.has_kernel) sample.kernel.add(part.own_ns(part.kernel));
  if (part.transfers.is_known()) sample.transfers.add(part.own_ns(part.transfers));
}

/// S counts a rank's own share too.
TracedRows::Sample TracedRows::as_alltoall(Sample sample, int ranks, int count) {
  sample.size = sample.size / (ranks - 1) * ranks;
  sample.offered = sample.offered / (ranks - 1) * ranks;
  sample.count = count;
  Kind kind = *sample.kind;
  kind.collective = "alltoall";
  kind.size_class = sample.size / count;
  sample.kind = &*kinds_.insert(kind).first;
  return sample;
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
                    .communicator = kind.communicator,
                    .timed_by = std::string{timed_by}};
  Sample sum;
  std::vector<Seconds> slowest;
  Seconds fastest{0}, average{0};
  const bool all_set_up = std::ranges::all_of(samples, &Sample::sets_up);
  for (const Sample* sample : samples) {
    row.iterations += sample->count;
    sum.members += sample->members * sample->count;
    sum.has_only_its_call |= sample->has_only_its_call;
    sum.size += sample->size;
    sum.offered += sample->offered;
    sum.fabric_bytes += sample->fabric_bytes;
    sum.max_fabric_bytes = std::max(sum.max_fabric_bytes, sample->max_fabric_bytes / sample->count);
    if (sample->sets_up && !all_set_up) continue;
    const Times& times = timed_by == "kernel" ? sample->kernel : sample->transfers;
    slowest.insert(slowest.end(), sample->count, from_ns(times.slowest_ns) / sample->count);
    fastest += from_ns(times.fastest_ns);
    average += from_ns(times.sum_ns) / std::max(times.members, 1);
  }
  fastest /= static_cast<double>(slowest.size());
  average /= static_cast<double>(slowest.size());
  row.size = {static_cast<std::uint64_t>(sum.size / row.iterations)};
  const std::optional<Collective> known = find_collective(kind.collective);
  const bool is_message = kind.collective == messages_name;
  if (known) row.algo_factor = algo_factor(*known, row.ranks);
  // CollNet's bytes pass no net plugin.
  if (bytes_known && !sum.has_only_its_call && !kind.algorithm.starts_with("COLLNET") &&
      !((is_message || known == Collective::alltoall) && survey_.may_lack_messages)) {
    set_fabric_bytes(row, sum.fabric_bytes, sum.max_fabric_bytes, sum.members, sum.offered);
  }
  if (timed_by.empty()) return row;
  row.time = time_statistics(std::move(slowest));
  // Of any other kind, S is not known to be what NCCL counts.
  if (!known && !is_message && kind.collective != "reduce") return row;
  row.bandwidth = bandwidth(row, row.time->mean);
  // Transfers leave out a member's wait before its first send, which nccl-tests counts. In an
  // AllToAll none waits for data to pass on.
  if (!is_message && (timed_by == "kernel" || known == Collective::alltoall)) {
    row.average_time = average;
    row.average_bandwidth = bandwidth(row, average);
  }
  if (const auto rates = survey_.network.line_rates(); rates && row.fabric_bytes_mean != 0.0) {
    row.roofline_time = roofline_jct(Seconds{0}, row.size, row.algo_factor, rates->first);
  }
  const NicSums& nics = *samples.front()->nics;
  double bus_bytes = 0;
  for (const auto& entry : nics.bus_bytes) bus_bytes = std::max(bus_bytes, entry.second);
  if (const auto time = nics.bytes.busiest_time(survey_.network);
      time && row.fabric_bytes_mean > 0.0 && bus_bytes > 0) {
    row.busiest_nic_time =
        *time * row.algo_factor * static_cast<double>(row.size.count) / bus_bytes;
  }
  // A root, or a rank that only sends, can finish long before the data has arrived.
  if (known && known != Collective::broadcast && timed_by == "kernel") {
    row.fastest_time = fastest;
    row.fastest_bandwidth = bandwidth(row, fastest);
  }
  return row;
}

std::vector<CollectiveRow> TracedRows::finish(bool bytes_known) {
  std::deque<Sample> alltoalls;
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
    for (const auto& [shape, exchanges] : communicator.exchanges) {
      // The middle one of three pipeline stages also talks to all others, but they do not.
      const bool is_by_all = exchanges.seen_by_member.size() == communicator.members.size();
      for (const Sample& sample : exchanges.samples) {
        add(is_by_all
                ? alltoalls.emplace_back(as_alltoall(sample, communicator.ranks, shape.second))
                : sample);
      }
    }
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
