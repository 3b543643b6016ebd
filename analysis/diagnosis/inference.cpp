#include "analysis/diagnosis/inference.h"

#include "analysis/analyzers/common/formulas.h"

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

bool overlaps(Interval one, Interval other) {
  return one.first < other.second && other.first < one.second;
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

Inference::Inference(const Context& context)
    : context{context},
      ports{signals_of(context.report, context.places, context.phase.name)},
      links{context.graph.signals(context.phase.name, ports)},
      crossings_(links.size()),
      returns_ns_(links.size(), -1) {
  if (context.places.has_rates() && context.places.has_links()) add_samples();
  std::vector<double> known_ns;
  for (std::size_t link = 0; link < links.size(); ++link) {
    most_marks_ = std::max(most_marks_, links[link].marks);
    deepest_queue_ = std::max(deepest_queue_, links[link].queue_bytes);
    std::vector<std::pair<double, double>> returns;
    for (const auto& [sample, wire_ns] : crossings_[link ^ 1]) {
      if (sample->matched->return_ns != trace::unknown)
        returns.emplace_back(sample->matched->return_ns, sample->busy_ns());
    }
    if (link < 2 * ports.size() && !returns.empty())
      known_ns.push_back(returns_ns_[link] = weighted_quantile(std::move(returns), 0.75));
  }
  usual_return_ns_ = std::max(static_cast<double>(context.round_trip_ns),
                              known_ns.size() > 2 ? std::ranges::min(known_ns) : 0);
  judge_samples();
}

void Inference::add_samples() {
  samples_.reserve(context.matches.size());
  for (const MatchedTransfer& matched : context.matches) {
    const double deficit = std::max(deficit_ns(matched, context), 0.0);
    Sample& sample = samples_.emplace_back(
        Sample{&matched, deficit, static_cast<double>(matched.busy_ns) - deficit});
    const auto cross = [&](int link, double bytes, double full) {
      const double wire_ns = bytes / context.graph.links()[link].bytes_per_ns;
      crossings_[link].push_back({&sample, wire_ns});
      if (wire_ns >= full * sample.busy_ns()) sample.needed_ns = sample.busy_ns();
      sample.needed_ns = std::max(sample.needed_ns, std::min(wire_ns, sample.busy_ns()));
    };
    cross(2 * matched.tx, matched.tx_bytes, 1);
    cross(2 * matched.rx + 1, matched.rx_bytes, 1);
    for (const auto& [link, bytes] : matched.uplink_bytes)
      cross(link, bytes, thresholds.full_uplink);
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
      sample->is_held = is_held || static_cast<double>(matched.return_ns) >
                                       thresholds.min_queue_round_trips * usual_return_ns_;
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

/// A bottleneck has a queue before it, and is not held back itself.
std::optional<bool> Inference::had_queue(int link, double lost_ns) const {
  const LinkSignals& own = links[link];
  const Link& wire = context.graph.links()[link];
  if (own.held_ns > thresholds.min_held * lost_ns) return false;
  const bool leaves_host = wire.port != none && link % 2 == 0;
  if (leaves_host && ports[wire.port].is_lossless && ports[wire.port].cnps == 0) return true;
  if (own.marks > thresholds.min_of_deepest * most_marks_ ||
      own.queue_bytes > std::max(thresholds.min_of_deepest * deepest_queue_,
                                 wire.bytes_per_ns * static_cast<double>(context.round_trip_ns)))
    return true;
  if (own.interval && own.interval->count() * 1e9 < lost_ns / 2) return false;
  if (returns_ns_[link] > thresholds.min_queue_round_trips * usual_return_ns_) return true;
  // Elsewhere the acknowledgements may have a priority of their own.
  if (returns_ns_[link] >= 0 && context.places.is_tcp()) return false;
  return std::nullopt;
}

/// Of the better transfers that had nothing to do with the cable at that time; 0 if there are none.
double Inference::usual_idle(int cable, Interval span) const {
  std::vector<std::pair<double, double>> idle;
  for (const Sample& each : samples_) {
    if (each.shows_a_rate && !each.is_held && !each.is_explained && each.matched->tx != cable &&
        each.matched->rx != cable && overlaps(each.matched->span, span))
      idle.emplace_back(each.idle_ns() / each.busy_ns(), each.matched->bytes);
  }
  return weighted_quantile(std::move(idle), 0.25);
}

/// A fault holds for one stretch of time, at one capacity. Loss stalls transfers at random.
Fit Inference::fit(int link, bool is_first) const {
  std::vector<std::pair<double, double>> loads;
  Samples slow;
  for (const auto& [sample, wire_ns] : crossings_[link]) {
    if (!sample->is_slow || sample->is_explained) continue;
    loads.emplace_back(wire_ns / sample->busy_ns(), sample->idle_ns());
    slow.push_back(sample);
  }
  Fit best{.links = {link}, .capacity = std::max(weighted_quantile(std::move(loads), 0.5), 1e-6)};
  const bool is_port = context.graph.links()[link].port != none;
  if (slow.empty() || best.capacity > (is_port ? thresholds.full_port : thresholds.full_uplink))
    return {};
  const bool is_lossy = mostly(slow, &Sample::is_lossy);
  double sum = 0, all = 0;
  for (Interval span{}; const auto& [sample, wire_ns] : crossings_[link]) {
    if (sample->is_explained || !(sample->shows_a_rate || sample->is_slow)) continue;
    const double error_ns =
        std::max(sample->needed_ns, wire_ns / best.capacity) - sample->busy_ns();
    const double gain_ns = !is_lossy          ? sample->idle_ns() - std::abs(error_ns)
                           : sample->is_lossy ? sample->idle_ns()
                                              : -sample->busy_ns() * (1 - best.capacity);
    if (sum <= 0) std::tie(sum, span) = std::pair{0.0, sample->matched->span};
    span.second = std::max(span.second, sample->matched->span.second);
    all += gain_ns;
    if ((sum += gain_ns) > best.score) std::tie(best.score, best.span) = std::pair{sum, span};
  }
  const bool lasts = all >= thresholds.min_of_best * best.score;
  if (lasts) best.span = {0, INT64_MAX};

  // Those that share a bottleneck are about as fast as each other, and none that crosses it is
  // faster.
  const double slow_rate = sum_of(slow, [](const Sample& each) { return each.matched->bytes; }) /
                           sum_of(slow, &Sample::busy_ns);
  std::set<std::pair<int, int>> flows;
  double score = 0, faster = 0, lost_ns = 0;
  for (const auto& [sample, wire_ns] : crossings_[link]) {
    const MatchedTransfer& matched = *sample->matched;
    if (sample->is_explained || !overlaps(matched.span, best.span)) continue;
    const double error_ns =
        std::max(sample->needed_ns, wire_ns / best.capacity) - sample->busy_ns();
    if (!is_lossy && sample->shows_a_rate) score -= std::max(error_ns, 0.0);
    faster += !is_lossy && sample->shows_a_rate && !sample->is_slow &&
              matched.bytes > thresholds.flow_outlier * slow_rate * sample->busy_ns();
    if (!sample->is_slow && context.share_examined == 1) continue;
    best.samples.push_back(sample);
    flows.insert(sample->ports());
    score += sample->idle_ns() + (is_lossy ? 0 : std::min(error_ns, 0.0));
    lost_ns +=
        sample->idle_ns() *
        std::min(matched.bytes / (wire_ns * context.graph.links()[link].bytes_per_ns + 1), 1.0);
  }
  const std::optional<bool> queue = had_queue(link, lost_ns);
  best.has_queue = queue == true;
  if (best.samples.empty() ||
      std::min(score, best.score) < thresholds.min_fit * sum_of(best.samples, &Sample::idle_ns) ||
      (!is_lossy &&
       (queue == false || (!is_first && !queue && mostly(best.samples, &Sample::is_held)))))
    return {};
  best.score *=
      (best.has_queue && !is_lossy ? 2 : 1) * (lasts ? 1 : 0.75) /
      (1 + faster * static_cast<double>(flows.size()) / static_cast<double>(best.samples.size()));
  return best;
}

std::optional<Fit> Inference::next(bool is_first) {
  std::vector<Fit> cables;
  for (int up = 0; up < std::ssize(links); up += 2) {
    Fit one = fit(up, is_first), other = fit(up + 1, is_first);
    if (other.score > one.score) std::swap(one, other);
    if (one.score <= 0) continue;
    // A queue in one direction delays the acknowledgements of the other, which slows those a
    // little.
    if (other.score > 0 && 1 - other.capacity >= thresholds.min_fit * (1 - one.capacity)) {
      one.links.push_back(other.links[0]);
      one.samples.insert(one.samples.end(), other.samples.begin(), other.samples.end());
      one.score += other.score;
    }
    cables.push_back(std::move(one));
  }
  std::ranges::stable_sort(cables, std::greater{}, &Fit::score);
  if (cables.empty()) return std::nullopt;
  Fit best = std::move(cables.front());
  // If all links are as slow, none of them is the cause.
  const double usual = usual_idle(best.links[0] / 2, best.span);
  if (1 - rate_fraction(best.samples) < thresholds.link_outlier * usual) return std::nullopt;
  for (Sample* each : best.samples) each->is_explained = true;
  for (const Fit& other : std::span{cables}.subspan(1)) {
    if (other.score >= thresholds.min_of_best * best.score && other.samples.size() > 0 &&
        sum_of(other.samples, [](const Sample& each) {
          return each.is_explained ? each.idle_ns() : 0;
        }) >= thresholds.min_of_best * sum_of(best.samples, &Sample::idle_ns))
      best.rivals.push_back(other.links[0]);
  }
  return best;
}

Fit Inference::accuse(std::vector<int> accused) {
  Fit fit{.links = std::move(accused)};
  for (const int link : fit.links) {
    for (Sample* each : on(link)) {
      if (!each->is_slow && each->idle_ns() < thresholds.min_fit * each->busy_ns()) continue;
      fit.samples.push_back(each);
      fit.span = {std::min(fit.span.first, each->matched->span.first),
                  std::max(fit.span.second, each->matched->span.second)};
      each->is_explained = true;
    }
  }
  fit.capacity = rate_fraction(fit.samples);
  return fit;
}

void Inference::add_victims(Fit& fit) {
  const int cable = fit.links[0] / 2;
  for (Sample& each : samples_) {
    if (each.is_explained || !each.is_slow || !overlaps(each.matched->span, fit.span) ||
        !(each.is_held || each.matched->tx == cable || each.matched->rx == cable))
      continue;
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
