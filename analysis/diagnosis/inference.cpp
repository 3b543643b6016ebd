#include "analysis/diagnosis/inference.h"

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/whole_hosts.h"

namespace fabscope::causes {
namespace {

/// Of values with their weights; 0 if there are none.
double weighted_quantile(std::vector<std::pair<double, double>> values, double share) {
  std::ranges::sort(values);
  double left = 0;
  for (const auto& each : values) left += share * each.second;
  for (const auto& [value, weight] : values) {
    if ((left -= weight) <= 0) return value;
  }
  return 0;
}

}  // namespace

double deficit_ns(const MatchedTransfer& matched, const Context& context) {
  if (!context.places.has_rates() || !context.places.has_links()) return 0;
  const std::vector<Port>& ports = context.places.ports();
  return static_cast<double>(matched.busy_ns) -
         std::max(ports[matched.tx].wire_ns(matched.tx_bytes),
                  ports[matched.rx].wire_ns(matched.rx_bytes));
}

double sum_of(const Samples& samples, const std::function<double(const Sample&)>& value) {
  double sum = 0;
  for (const Sample* each : samples) sum += value(*each);
  return sum;
}

double rate_fraction(const Samples& samples) {
  return samples.empty()
             ? 1
             : 1 - sum_of(samples, &Sample::deficit_ns) / sum_of(samples, &Sample::busy_ns);
}

bool mostly(const Samples& samples, const std::function<bool(const Sample&)>& holds) {
  return sum_of(samples, [&](const Sample& each) {
           return holds(each) ? each.deficit_ns : -each.deficit_ns;
         }) > 0;
}

std::size_t count_as_bad(const std::vector<Fit>& fits) {
  const std::set<const Sample*> own{fits[0].samples.begin(), fits[0].samples.end()};
  return std::ranges::count_if(std::span{fits}.subspan(1), [&](const Fit& other) {
    return other.score >= thresholds.min_fit * fits[0].score &&
           !mostly(other.samples, [&](const Sample& each) { return own.contains(&each); });
  });
}

void Fit::join(const Fit& other) {
  links.insert(links.end(), other.links.begin(), other.links.end());
  samples.insert(samples.end(), other.samples.begin(), other.samples.end());
  score += other.score;
}

bool Fit::has_cable(int cable) const {
  return std::ranges::any_of(links, [&](int link) { return link / 2 == cable; });
}

bool Fit::is_of_host() const {
  return std::ranges::any_of(links, [&](int link) { return link / 2 != links[0] / 2; });
}

bool Fit::is_crossed_by(const Sample& sample) const {
  return std::ranges::any_of(sample.matched->crossings,
                             [&](const auto& each) { return has_cable(each.link / 2); });
}

double Fit::lost_ns() const { return sum_of(samples, &Sample::deficit_ns); }

std::optional<int> Fit::only_peer() const {
  const int port = links[0] / 2;
  std::set<int> others;
  for (const Sample* each : samples) others.insert({each->matched->tx, each->matched->rx});
  return others.erase(port) > 0 && others.size() == 1 ? std::optional{*others.begin()}
                                                      : std::nullopt;
}

Inference::Inference(const Context& context)
    : context{context},
      ports{signals_of(context.report, context.places, context.phase.name)},
      whole_run{signals_of(context.report, context.places, "")},
      links{context.graph.signals(context.phase.name, ports)},
      links_in_run{context.graph.signals("", whole_run)},
      crossings_(links.size()) {
  if (context.places.has_rates() && context.places.has_links()) add_samples();
  for (std::size_t link = 0; link < links.size(); ++link) {
    std::set<int> senders;
    for (const Crossing& each : crossings_[link]) senders.insert(each.sample->matched->tx);
    double offered = 0;
    for (const int port : senders) offered += context.graph.links()[2L * port].bytes_per_ns;
    is_shared_.push_back(senders.empty() ||
                         offered > 1.01 * context.graph.links()[link].bytes_per_ns);
    most_marks_ = std::max(most_marks_, links[link].marks);
    deepest_queue_ = std::max(deepest_queue_, links[link].queue_bytes);
  }
  double marks = 0, packets = 0;
  for (const Signals& nic : whole_run) {
    marks += nic.marks;
    packets += nic.packets_received;
  }
  is_overmarked_ = marks > thresholds.max_marked * packets;
  judge_samples();
  for (std::size_t link = 0; link < links.size(); ++link) {
    double spare_ns = 0;
    for (const auto& [sample, wire_ns] : crossings_[link])
      spare_ns += thresholds.full_port * sample->busy_ns() - (is_paused(*sample) ? wire_ns : 0);
    if (spare_ns < 0) pausing_queue_ = std::max(pausing_queue_, links[link].queue_bytes);
  }
}

bool Inference::is_paused(const Sample& sample) const {
  const auto is_stopped = [&](const auto& each) {
    return links[each.link].held_ns > thresholds.min_held * sample.idle_ns();
  };
  return std::ranges::any_of(sample.matched->crossings, is_stopped);
}

bool Inference::is_stopped_on_paths(int link, double lost_ns) const {
  const auto is_stopped = [&](const auto& each) {
    return links[each.link].held_ns > thresholds.min_idle * lost_ns;
  };
  return std::ranges::any_of(crossings_[link], [&](const Crossing& each) {
    return std::ranges::any_of(each.sample->matched->crossings, is_stopped);
  });
}

double Inference::queued_back_bytes(const MatchedTransfer& matched) const {
  return static_cast<double>(matched.return_ns - 2 * context.round_trip_ns) *
         context.graph.links()[2L * matched.tx].bytes_per_ns;
}

void Inference::add_samples() {
  samples_.reserve(context.matches.size());
  for (const MatchedTransfer& matched : context.matches) {
    const double deficit = std::max(deficit_ns(matched, context), 0.0);
    Sample& sample = samples_.emplace_back(
        Sample{&matched, deficit, static_cast<double>(matched.busy_ns) - deficit});
    for (const MatchedTransfer::Crossing& each : matched.crossings) {
      const Link& link = context.graph.links()[each.link];
      const double wire_ns = each.bytes / link.bytes_per_ns;
      crossings_[each.link].push_back({&sample, wire_ns});
      const bool is_full =
          link.port == none && wire_ns >= thresholds.full_uplink * sample.busy_ns();
      sample.needed_ns =
          std::clamp(is_full ? HUGE_VAL : wire_ns, sample.needed_ns, sample.busy_ns());
    }
  }
  for (auto& own : crossings_)
    std::ranges::stable_sort(own, {},
                             [](const Crossing& each) { return each.sample->matched->span; });
}

/// Small messages are all latency and its jitter. So are larger ones that find no queue and take
/// less than a round trip: however closely they follow each other, they do not fill the port.
void Inference::judge_samples() {
  const double min_idle =
      context.places.has_line_rate() ? thresholds.min_idle : thresholds.min_idle_among_peers;
  const bool has_errors = std::ranges::any_of(links, &LinkSignals::errors);
  for (std::size_t port = 0; port < ports.size(); ++port) {
    struct Sums {
      double bytes = 0, on_ports = 0, stretches = 0, in_flight_ns = 0;
    };
    std::map<int, Sums> flows;
    double lost_ns = 0;
    for (const auto& [sample, wire_ns] : crossings_[2 * port]) {
      const MatchedTransfer& matched = *sample->matched;
      Sums& flow = flows[matched.rx];
      flow.bytes += matched.bytes;
      flow.on_ports += std::max(matched.tx_bytes, matched.rx_bytes);
      flow.stretches += matched.stretches;
      flow.in_flight_ns += matched.bytes * matched.in_flight_ns;
      lost_ns += sample->deficit_ns * matched.bytes / std::max(matched.tx_bytes, matched.bytes + 1);
      // The port stood idle for all of a timeout, however little of its bytes were that flow's.
      if (has_errors && ports[port].timeouts > 0) lost_ns = std::max(lost_ns, sample->deficit_ns);
    }
    const Signals& nic = ports[port];
    const bool is_held = links[2 * port].held_ns > thresholds.min_held * lost_ns;
    const double timeout_s =
        context.places.is_tcp() ? thresholds.tcp_timeout_s : thresholds.ack_timeout_s;
    const bool is_lossy =
        nic.retransmissions >=
            std::max(thresholds.min_retransmissions,
                     thresholds.min_retransmissions_per_packet * nic.packets_sent) ||
        (!is_held && std::min(nic.timeouts, nic.retransmissions) * timeout_s * 1e9 >
                         thresholds.min_fit * lost_ns);
    for (const auto& [sample, wire_ns] : crossings_[2 * port]) {
      const MatchedTransfer& matched = *sample->matched;
      const Sums& flow = flows[matched.rx];
      // A window holds little of each of a thousand flows that share a port, however long they run.
      sample->shows_a_rate =
          (context.share_examined < 1 ? flow.on_ports : flow.bytes) / flow.stretches >=
              thresholds.min_bytes_in_a_row &&
          flow.in_flight_ns / flow.bytes >= static_cast<double>(matched.round_trip_ns);
      sample->is_lossy = is_lossy;
      sample->is_throttled = whole_run[port].cnps > 0;
      sample->is_held = is_held || queued_back_bytes(matched) > thresholds.min_switch_queue_bytes;
      sample->is_slow =
          (sample->shows_a_rate || is_lossy) && sample->idle_ns() >= min_idle * sample->busy_ns();
    }
  }
}

Samples Inference::on(int link) {
  Samples all;
  for (const Crossing& each : crossings_[link]) all.push_back(each.sample);
  return all;
}

const SlowDrain* Inference::slow_drain(int link) const {
  const std::optional<SlowDrain>& drain = context.graph.links()[link].slow_drain;
  const LinkSignals& own = links_in_run[link];
  if (!drain || !own.is_held_known) return nullptr;
  // Pauses leave a queue too, so they must be short beside both its busy and its idle time.
  const double shorter_ns = drain->backlog_ns * std::min(drain->capacity, 1 - drain->capacity);
  return own.held_ns < thresholds.min_held * shorter_ns ? &*drain : nullptr;
}

/// A bottleneck has a queue before it, and is not held back itself.
std::optional<bool> Inference::had_queue(int link, double lost_ns) const {
  const LinkSignals& own = links[link];
  const Link& wire = context.graph.links()[link];
  if (slow_drain(link)) return true;
  if (own.held_ns > thresholds.min_held * lost_ns) return false;
  if (context.graph.leaves_host(link)) {
    // A little at a time fits in the buffers further on, which then hold nothing back.
    const auto is_long = [](const Crossing& each) {
      const MatchedTransfer& matched = *each.sample->matched;
      return matched.bytes > 2 * thresholds.min_switch_queue_bytes * matched.stretches;
    };
    const bool is_free = std::ranges::any_of(crossings_[link], is_long) &&
                         ports[wire.port].is_lossless && whole_run[wire.port].cnps == 0 &&
                         !is_stopped_on_paths(link, lost_ns);
    return is_free ? std::optional{true} : std::nullopt;
  }
  // Congestion control may have emptied it long before, and a sound link with one sender never has
  // one. But what drains from a queue before it can come faster, so it is held to those on its
  // paths. And if those were paused, only the deepest queues can have done that.
  double marks = 0, queue_bytes = 0;
  const bool is_alone =
      own.is_of_switch && !is_shared_[link] && !is_stopped_on_paths(link, lost_ns);
  for (const Crossing& each :
       is_alone ? std::span{crossings_[link]} : std::span<const Crossing>{}) {
    for (const auto& other : each.sample->matched->crossings) {
      marks = std::max(marks, links_in_run[other.link].marks);
      queue_bytes = std::max(queue_bytes, links_in_run[other.link].queue_bytes);
    }
  }
  if (!is_alone) std::tie(marks, queue_bytes) = std::pair{most_marks_, deepest_queue_};
  const LinkSignals& seen = is_alone ? links_in_run[link] : own;
  const double share = is_alone ? thresholds.min_of_best : thresholds.min_of_deepest;
  // Its senders get a sound link's packets marked too, and stay slow after its queue has gone.
  const bool marks_tell = !is_shared_[link] || !own.interval;
  if ((marks_tell && seen.marks > share * marks) ||
      (seen.queue_bytes > share * queue_bytes &&
       seen.queue_bytes >
           thresholds.min_queue_bytes + thresholds.min_queue_round_trips * wire.bytes_per_ns *
                                            static_cast<double>(context.round_trip_ns)))
    return true;
  if (own.interval && own.interval->count() * 1e9 * thresholds.min_readings < lost_ns) return false;
  std::vector<std::pair<double, double>> queues;
  for (const auto& [sample, wire_ns] : crossings_[link ^ 1]) {
    if (wire.port != none && sample->matched->return_ns != trace::unknown)
      queues.emplace_back(queued_back_bytes(*sample->matched), sample->busy_ns());
  }
  if (queues.empty()) return std::nullopt;
  const double bytes = weighted_quantile(std::move(queues), 0.75);
  if (bytes > thresholds.min_switch_queue_bytes) return true;
  // Elsewhere the acknowledgements may have a priority of their own.
  if (context.places.is_tcp() &&
      bytes < thresholds.min_of_deepest * thresholds.min_switch_queue_bytes)
    return false;
  return std::nullopt;
}

/// Of the better transfers that had nothing to do with its cables at that time, if there are any.
std::optional<double> Inference::usual_idle(const Fit& fit) const {
  std::vector<std::pair<double, double>> idle;
  for (const Sample& each : samples_) {
    if (each.shows_a_rate && !each.is_held && !each.is_explained &&
        overlaps(each.matched->span, fit.span) && !fit.is_crossed_by(each))
      idle.emplace_back(each.idle_ns() / each.busy_ns(), each.matched->bytes);
  }
  return idle.empty() ? std::nullopt : std::optional{weighted_quantile(std::move(idle), 0.25)};
}

struct Inference::Hypothesis {
  /// The idle time that it explains, less its error.
  [[nodiscard]] double gain_ns(const Crossing& each) const {
    const Sample& sample = *each.sample;
    if (sample.is_explained || (!sample.shows_a_rate && !sample.is_slow)) return 0;
    if (is_lossy) return sample.is_lossy ? sample.idle_ns() : -sample.busy_ns() * (1 - capacity);
    const double error_ns = std::max(sample.needed_ns, each.wire_ns / capacity) - sample.busy_ns();
    return sample.idle_ns() - std::max(error_ns, is_controlled ? 0 : -error_ns);
  }

  double capacity;
  bool has_queue;
  bool is_lossy;  ///< That stalls transfers at random.
  bool is_throttled;
  bool is_controlled;  ///< Congestion control keeps them anywhere below the capacity.
  double flows, slow_bytes_per_ns;
};

std::optional<Inference::Hypothesis> Inference::suppose(int link, bool is_first,
                                                        bool is_accused) const {
  const Link& wire = context.graph.links()[link];
  std::vector<std::pair<double, double>> loads, peaks, all_peaks;
  Samples slow;
  std::set<std::pair<int, int>> flows;
  double lost_ns = 0;
  for (const auto& [sample, wire_ns] : crossings_[link]) {
    const auto& own =
        *std::ranges::find(sample->matched->crossings, link, &MatchedTransfer::Crossing::link);
    all_peaks.emplace_back(own.peak_bytes_per_ns / wire.bytes_per_ns, sample->matched->bytes);
    if (!sample->is_slow || sample->is_explained) continue;
    loads.emplace_back(wire_ns / sample->busy_ns(), sample->idle_ns());
    peaks.emplace_back(std::max(own.peak_bytes_per_ns / wire.bytes_per_ns, loads.back().first),
                       sample->idle_ns());
    slow.push_back(sample);
    flows.insert(sample->ports());
    lost_ns += sample->idle_ns() * std::min(sample->matched->bytes / (own.bytes + 1), 1.0);
  }
  if (slow.empty()) return {};
  const std::optional<bool> queue = had_queue(link, lost_ns);
  const bool leaves_host = context.graph.leaves_host(link);
  const bool is_lossy =
      mostly(slow, &Sample::is_lossy) && !mostly(slow, &Sample::is_held) && !has_placed_loss;
  const bool is_throttled = mostly(slow, &Sample::is_throttled);
  const bool is_controlled = is_throttled && queue == true && !leaves_host;
  is_accused |= slow_drain(link) != nullptr;
  const bool is_shared = is_shared_[link] && !is_accused;
  const bool are_paused = mostly(slow, [&](const Sample& each) { return is_paused(each); });
  const bool are_victims =
      !is_first && !is_accused && (mostly(slow, &Sample::is_held) || (leaves_host && are_paused));
  double capacity =
      std::max(weighted_quantile(is_controlled ? peaks : loads, is_controlled ? 0.75 : 0.5), 1e-6);
  // With one sender the queue is proof, though the fault came and went within an operation.
  if (is_controlled && !is_shared) capacity = std::min(capacity, thresholds.full_uplink);
  // Senders that have filled a sound link stay slow for long. And an uplink fills when pauses end.
  const bool is_only_marked =
      wire.port == none && links[link].interval &&
      (is_overmarked_ || links[link].backlog_ns < thresholds.min_held * lost_ns);
  const bool was_congested =
      is_shared &&
      ((are_victims && (wire.port == none || capacity >= thresholds.min_congested)) ||
       (is_controlled && (is_only_marked ||
                          weighted_quantile(std::move(all_peaks), 0.95) > thresholds.full_uplink)));
  // A full link's queue can have paused them, and then they leave a queue wherever they burst.
  const bool is_own_queue =
      links[link].queue_bytes >=
          (wire.port != none && capacity < thresholds.min_congested ? 1 : thresholds.link_outlier) *
              pausing_queue_ &&
      (is_first || wire.port != none);
  if (!leaves_host && !is_own_queue && !is_accused && are_paused) return {};
  const bool has_few_flows =
      flows.size() == 1 ||
      (is_throttled && static_cast<double>(flows.size()) < thresholds.min_crowd);
  const bool needs_queue =
      (has_placed_loss && mostly(slow, &Sample::is_lossy)) ||
      ((are_victims || is_throttled) && (has_few_flows || !leaves_host || is_overmarked_));
  const double full = wire.port != none ? thresholds.full_port
                      : is_shared       ? thresholds.min_congested
                                        : thresholds.full_uplink;
  if (was_congested || capacity > full || (!is_lossy && !queue.value_or(!needs_queue))) return {};
  return Hypothesis{capacity,
                    queue == true,
                    is_lossy,
                    is_throttled,
                    is_controlled,
                    static_cast<double>(flows.size()),
                    sum_of(slow, [](const Sample& each) { return each.matched->bytes; }) /
                        sum_of(slow, &Sample::busy_ns)};
}

/// A fault holds for one stretch of time, at one capacity.
Fit Inference::fit(int link, bool is_first, bool is_accused) const {
  const std::optional<Hypothesis> fault = suppose(link, is_first, is_accused);
  if (!fault) return {};
  const Link& wire = context.graph.links()[link];
  Fit best{.links = {link}, .capacity = fault->capacity, .has_queue = fault->has_queue};
  double sum = 0, all = 0;
  for (Interval span{}; const Crossing& each : crossings_[link]) {
    if (sum <= 0) std::tie(sum, span) = std::pair{0.0, each.sample->matched->span};
    span.second = std::max(span.second, each.sample->matched->span.second);
    const double gain_ns = fault->gain_ns(each);
    all += gain_ns;
    if ((sum += gain_ns) > best.score) std::tie(best.score, best.span) = std::pair{sum, span};
  }
  const bool lasts = all >= thresholds.min_of_best * best.score;
  if (lasts) best.span = {0, INT64_MAX};
  // Beside another cause, congestion control slows a few flows here and there.
  if (!is_first && fault->is_throttled && fault->flows < thresholds.min_crowd && !lasts &&
      !is_accused && !slow_drain(link))
    return {};

  // Those that share a bottleneck are about as fast as each other, and none that crosses it is
  // faster.
  double score = 0, faster = 0;
  for (const Crossing& each : crossings_[link]) {
    Sample& sample = *each.sample;
    const auto [from_ns, to_ns] = sample.matched->span;
    if (sample.is_explained ||
        !overlaps({from_ns + (to_ns - from_ns) / 4, to_ns - (to_ns - from_ns) / 4 + 1}, best.span))
      continue;
    score += fault->gain_ns(each);
    // What beats the line rate has passed within a burst.
    faster +=
        !fault->is_lossy && !fault->is_controlled && sample.shows_a_rate && !sample.is_slow &&
        sample.matched->bytes < thresholds.flow_outlier * wire.bytes_per_ns * sample.busy_ns() &&
        sample.matched->bytes >
            thresholds.flow_outlier * fault->slow_bytes_per_ns * sample.busy_ns();
    if (sample.is_slow || context.share_examined < 1) best.samples.push_back(&sample);
  }
  if (best.samples.empty() ||
      score <= thresholds.min_fit * sum_of(best.samples, &Sample::idle_ns) ||
      faster > thresholds.min_of_deepest * static_cast<double>(best.samples.size()))
    return {};
  // TCP fills any queue that it shares. Of two ends that nothing tells apart, the sender comes
  // first. Of two links with queues, the one that was paused comes second.
  const bool is_filled = is_shared_[link] && context.places.is_tcp() && wire.port != none;
  const bool is_proven = best.has_queue && !fault->is_lossy && !is_filled;
  const bool is_preferred = is_proven ? links[link].held_ns == 0 : context.graph.leaves_host(link);
  const double prior = (is_proven ? 2 : 1) * (is_preferred ? 1.02 : 1);
  best.score = score * prior * (lasts ? 1 : 0.75) /
               (1 + faster * fault->flows / static_cast<double>(best.samples.size()));
  return best;
}

std::vector<Fit> Inference::fit_cables(bool is_first) const {
  std::vector<Fit> cables, fits;
  std::set<const Sample*> proven;
  for (int link = 0; link < std::ssize(links); ++link) {
    const Fit& own = fits.emplace_back(fit(link, is_first));
    if (own.has_queue && !context.places.is_tcp())
      proven.insert(own.samples.begin(), own.samples.end());
  }
  for (std::size_t up = 0; up < fits.size(); up += 2) {
    Fit one = std::move(fits[up]), other = std::move(fits[up + 1]);
    if (other.score > one.score) std::swap(one, other);
    if (one.score <= 0) continue;
    if (other.score <= 0) {
      other = fit(one.links[0] ^ 1, is_first, true);
      if (!other.has_queue || one.score < thresholds.min_of_deepest * other.score) other = {};
    } else if (!other.has_queue &&
               mostly(other.samples, [&](const Sample& each) { return proven.contains(&each); })) {
      other = {};
    }
    // A queue in one direction delays the acknowledgements of the other, which slows those a
    // little.
    if (other.score > 0 && 1 - other.capacity >= thresholds.min_fit * (1 - one.capacity))
      one.join(other);
    cables.push_back(std::move(one));
  }
  std::ranges::stable_sort(cables, std::greater{}, &Fit::score);
  return cables;
}

std::optional<Fit> Inference::next(bool is_first) {
  std::vector<Fit> fits = fit_cables(is_first);
  if (fits.empty()) return std::nullopt;
  if (auto hosts = fits_of_hosts(fits, context)) {
    // A host's pauses can slow all flows, and of two hosts each has all. Only queues tell then.
    const Fit& host = hosts->front();
    const double idle = 1 - rate_fraction(host.samples);
    if (host.has_queue || idle > std::max(thresholds.max_usual_loss,
                                          thresholds.link_outlier * usual_idle(host).value_or(1)))
      fits = std::move(*hosts);
  }
  Fit& best = fits.front();
  // If all links are as slow, none of them is the cause.
  if (!best.is_of_host() &&
      1 - rate_fraction(best.samples) < thresholds.link_outlier * usual_idle(best).value_or(0))
    return std::nullopt;
  // Nor is it, if it is one of a crowd with as little against them.
  const bool is_proven =
      slow_drain(best.links[0]) || (best.has_queue && !is_shared_[best.links[0]]);
  if (!is_proven && static_cast<double>(count_as_bad(fits)) >= thresholds.min_crowd)
    return std::nullopt;
  // Nor is it, if flow control stopped as many that send nothing across it.
  std::set<int> senders;
  for (const Sample* each : best.samples) senders.insert(each->matched->tx);
  const auto is_stranger = [&](const Sample& each) {
    return each.is_held && !senders.contains(each.matched->tx) &&
           links[2L * each.matched->tx].held_ns > 0;
  };
  if (!best.has_queue && mostly(best.samples, &Sample::is_held) && mostly(left(), is_stranger))
    return std::nullopt;
  for (Sample* each : best.samples) each->is_explained = true;
  for (const Fit& other : std::span{fits}.subspan(1)) {
    if (other.score >= thresholds.min_of_best * best.score &&
        sum_of(other.samples, [](const Sample& each) {
          return each.is_explained ? each.idle_ns() : 0;
        }) >= thresholds.min_of_best * sum_of(best.samples, &Sample::idle_ns))
      best.rivals.push_back(other.links[0]);
  }
  // Without a queue, the flows of one pair cannot tell its two ends apart.
  if (const auto peer = best.only_peer(); peer && !best.has_queue && best.rivals.empty())
    best.rivals = {2 * *peer + (best.samples.front()->matched->rx == *peer)};
  return std::move(best);
}

Fit Inference::accuse(std::vector<int> accused, const std::function<bool(const Sample&)>& is_its) {
  Fit fit{.links = std::move(accused)};
  const Graph& graph = context.graph;
  const Link& up = graph.links()[fit.links[0] & ~1];
  for (Sample& each : samples_) {
    const auto [tx, rx] = each.ports();
    const auto crosses = [&](int link) {
      const std::string& leaf = graph.leaf_of(link % 2 ? rx : tx);
      return std::ranges::count(each.matched->crossings, link, &MatchedTransfer::Crossing::link) >
                 0 ||
             (up.port == none && graph.hides_links(tx, rx) &&
              (leaf.empty() || leaf == up.from || leaf == up.to || !graph.is_leaf(up.from)));
    };
    if (each.is_explained || each.deficit_ns < thresholds.min_idle * each.busy_ns() ||
        !is_its(each) || std::ranges::none_of(fit.links, crosses))
      continue;
    fit.samples.push_back(&each);
    fit.span = {std::min(fit.span.first, each.matched->span.first),
                std::max(fit.span.second, each.matched->span.second)};
    each.is_explained = true;
  }
  fit.capacity = rate_fraction(fit.samples);
  return fit;
}

void Inference::add_victims(Fit& fit) {
  // What queues in its own host holds no other sender back.
  const bool leaves_host =
      !context.places.is_tcp() &&
      std::ranges::all_of(fit.links, [&](int link) { return context.graph.leaves_host(link); });
  // Congestion control keeps a flow slow for long after. That counts if the flow was sound before.
  // Its pauses also leave queues, and so marks, on the uplinks that lead to it.
  std::set<int> backed_up;
  for (const Sample* each : leaves_host ? Samples{} : fit.samples) {
    for (const auto& [link, bytes, peak] : each->matched->crossings) {
      if (links[link].held_ns > 0 && link >= 2 * std::ssize(ports)) backed_up.insert(link);
    }
  }
  std::map<std::pair<int, int>, bool> was_slow;
  for (const Sample& each : samples_) {
    if (each.matched->span.second < fit.span.first)
      was_slow[each.ports()] |=
          each.is_slow && each.idle_ns() > thresholds.max_usual_loss * each.busy_ns();
  }
  for (Sample& each : samples_) {
    if (each.is_explained || !each.is_slow) continue;
    const bool is_near = (each.is_held && !leaves_host) || fit.is_crossed_by(each) ||
                         std::ranges::any_of(each.matched->crossings, [&](const auto& own) {
                           return backed_up.contains(own.link);
                         });
    const auto before = was_slow.find(each.ports());
    const bool recovers =
        each.is_throttled && !leaves_host && fit.span.first > 0 &&
        each.matched->span.second > fit.span.first &&
        (before != was_slow.end() ? !before->second
                                  : is_near || links[2L * each.matched->tx].held_ns > 0);
    if (!recovers && !(is_near && overlaps(each.matched->span, fit.span))) continue;
    each.is_explained = true;
    fit.samples.push_back(&each);
  }
}

Samples Inference::left() {
  Samples all;
  for (Sample& each : samples_) {
    const bool filled_an_uplink = each.shows_a_rate && each.idle_ns() == 0 &&
                                  each.deficit_ns >= thresholds.min_idle * each.busy_ns();
    if (!each.is_explained && (each.is_slow || filled_an_uplink)) all.push_back(&each);
  }
  return all;
}

}  // namespace fabscope::causes
