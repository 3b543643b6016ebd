#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/render/html/trace_charts.h"
#include "analysis/render/report_tables.h"
#include "analysis/trace/counter_series.h"

namespace fabscope::html {
namespace {

constexpr std::int64_t max_intervals = 200;
constexpr std::size_t max_event_charts = 4;

bool counts_bytes(std::string_view counter) {
  return counter == "tx_bytes" || counter == "rx_bytes";
}

/// Over a short interval a reading's own time, or its age, would decide the rate.
std::vector<std::int64_t> spaced_readings(const std::vector<std::int64_t>& times,
                                          const trace::DeviceRow& device) {
  const std::int64_t min_ns = std::max({(times.back() - times.front()) / max_intervals,
                                        20 * device.counter_refresh_ns, std::int64_t{20'000'000}});
  std::vector<std::int64_t> spaced{times.front()};
  for (const std::int64_t time : times) {
    if (time - spaced.back() >= min_ns && times.back() - time >= min_ns) spaced.push_back(time);
  }
  if (times.back() > spaced.back()) spaced.push_back(times.back());
  return spaced;
}

std::optional<double> rate_at(const Series& rates, double time) {
  const auto next = std::ranges::upper_bound(rates.x, time);
  if (next == rates.x.begin() || next == rates.x.end()) return std::nullopt;
  return rates.y[next - rates.x.begin() - 1];
}

/// Over the ports, at even times.
std::vector<Series> spread_of(const std::vector<const Series*>& ports) {
  double first = HUGE_VAL, last = -HUGE_VAL;
  for (const Series* port : ports) {
    first = std::min(first, port->x.front());
    last = std::max(last, port->x.back());
  }
  std::vector<Series> spread{{"highest port"}, {"median port"}, {"lowest port"}};
  const double step = (last - first) / max_intervals;
  for (std::int64_t i = 0; i <= max_intervals; ++i) {
    const double middle =
        first + (static_cast<double>(std::min(i, max_intervals - 1)) + 0.5) * step;
    std::vector<double> rates;
    for (const Series* port : ports) {
      if (const auto rate = rate_at(*port, middle)) rates.push_back(*rate);
    }
    if (rates.empty()) continue;
    std::ranges::sort(rates);
    for (const unsigned which : {0, 1, 2})
      spread[which].add(first + i * step, percentile<double>(rates, 100 - 50 * which));
  }
  return spread;
}

/// Empty unless all have the same.
std::optional<double> rate_of_ports(const Setup& setup) {
  if (setup.lab_burst && setup.line_rate) return setup.line_rate->bits_per_s;
  std::set<std::optional<double>> rates;
  for (const Nic& nic : setup.nics)
    rates.insert(nic.port_rate ? std::optional{nic.port_rate->bits_per_s} : std::nullopt);
  return rates.size() == 1 ? *rates.begin() : std::nullopt;
}

}  // namespace

void CounterCharts::add_rank(const RankView& view) {
  const trace::RankTrace& trace = view.trace;
  for (std::int32_t index = 0; index < std::ssize(trace.devices); ++index) {
    const trace::DeviceRow& device = trace.devices[index];
    const trace::CounterSeries series{trace, index};
    if (series.times().size() < 2 ||
        !ports_
             .emplace(trace.text("host"), trace.text("network_namespace"), device.name, device.port)
             .second) {
      continue;
    }
    observation_points_.insert(device.observation_point());
    const std::vector<std::int64_t> times = spaced_readings(series.times(), device);
    for (const trace::Text name : series.names()) {
      if (counts_plain_traffic(name) && !counts_bytes(name)) continue;
      PortRates port{{fmt::format("rank {}, {}", view.rank, device.name)}, view.is_suspect};
      std::size_t from = 0;
      for (std::size_t to = 1; to < times.size(); ++to) {
        const auto rise = series.delta(name, times[from], times[to]);
        if (!rise && port.rates.x.empty()) from = to;
        if (!rise) continue;
        const double rate = static_cast<double>(*rise) * (counts_bytes(name) ? 8 : 1) /
                            from_ns(times[to] - times[from]).count();
        if (port.rates.y.empty() || port.rates.y.back() != rate)
          port.rates.add(view.seconds(times[from]), rate);
        port.rise += static_cast<double>(*rise);
        from = to;
      }
      if (port.rise == 0 && (port.rates.x.empty() || !counts_bytes(name))) continue;
      port.rates.add(view.seconds(times[from]), port.rates.y.back());
      counters_[std::string{name}].push_back(std::move(port));
    }
  }
}

Chart CounterCharts::chart_of(const std::string& counter) const {
  const bool is_traffic = counts_bytes(counter);
  Chart chart{
      "counters", Chart::Kind::steps, counter + " over time", run_time_axis(),
      is_traffic ? Axis{counter == "tx_bytes" ? "Sent" : "Received", "bit/s"} : Axis{"Rise", "/s"}};
  chart.observation_point = fmt::to_string(fmt::join(observation_points_, ", "));
  chart.caption = "Between readings of the ports' counters, which count all traffic and headers.";
  std::vector<const PortRates*> ports;
  std::vector<const Series*> rates;
  for (const PortRates& port : counters_.at(counter)) {
    ports.push_back(&port);
    rates.push_back(&port.rates);
  }
  if (ports.size() > max_series && is_traffic) {
    chart.series = spread_of(rates);
    chart.caption += fmt::format(" Over {} ports, and those that findings name.", ports.size());
    std::erase_if(ports, [](const PortRates* port) { return !port->is_suspect; });
  } else if (!is_traffic) {
    std::ranges::stable_sort(ports, std::greater{}, &PortRates::rise);
    chart.caption += fmt::format(" It rose on {} of {} ports{}.", ports.size(), ports_.size(),
                                 ports.size() > max_series ? ", and most on these" : "");
  }
  for (const PortRates* port : ports) {
    if (chart.series.size() < max_series) chart.series.push_back(port->rates);
  }
  return chart;
}

std::vector<Chart> CounterCharts::finish(const Setup& setup) const {
  std::vector<Chart> charts;
  for (const char* counter : {"tx_bytes", "rx_bytes"}) {
    if (counters_.contains(counter))
      charts.emplace_back(chart_of(counter)).line_rate = rate_of_ports(setup);
  }
  std::vector<std::string> events;
  for (const auto& entry : counters_) {
    if (!counts_bytes(entry.first)) events.push_back(entry.first);
  }
  // Pauses and marks tell most of a fabric, and FEC's repairs least.
  std::ranges::stable_sort(events, {}, [](const std::string& name) {
    return name.find("pause") != name.npos || name.starts_with("ecn") ? 0
           : name.starts_with("fec_corrected")                        ? 2
                                                                      : 1;
  });
  events.resize(std::min(events.size(), max_event_charts));
  for (const std::string& counter : events) charts.push_back(chart_of(counter));
  return charts;
}

}  // namespace fabscope::html
