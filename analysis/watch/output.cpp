#include <fmt/chrono.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/render/findings.h"
#include "analysis/render/format.h"
#include "analysis/render/table.h"
#include "analysis/watch/watcher.h"

namespace fabscope::watch {
namespace {

constexpr std::size_t max_nics_shown = 8;
constexpr std::size_t max_collective_series = 32;

std::string name_of(const Window::Nic& nic) {
  return printable(nic.rank ? fmt::format("rank {} on {}", *nic.rank, nic.host)
                            : fmt::format("{} on {}", nic.device, nic.host));
}

std::string quoted_label(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : printable(std::string{text})) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

class Exposition {
 public:
  explicit Exposition(std::string_view run) : run_{quoted_label(run)} {}

  void gauge(const char* name, const char* help) {
    name_ = name;
    text +=
        fmt::format("{0}{1} {2}\n# TYPE fabscope_{1} gauge\n", prometheus_signature, name, help);
  }
  void add(double value, std::string_view labels = "") {
    text += fmt::format("fabscope_{}{{run={}{}}} {}\n", name_, run_, labels, value);
  }
  void gauge(const char* name, const char* help, double value) {
    gauge(name, help);
    add(value);
  }

  std::string text;

 private:
  std::string run_;
  const char* name_ = "";
};

}  // namespace

std::string to_text(const Window& window) {
  std::string text = fmt::format("{:%H:%M:%S}  ", fmt::localtime(window.unix_ns / 1'000'000'000));
  if (window.attempt > 1) text += fmt::format("attempt {}, ", window.attempt);
  if (!window.is_running) return text + "no process is recording.\n";
  text += fmt::format("{} of {} reporting", window.reporting, counted(window.ranks, "rank"));
  if (window.step)
    text += fmt::format(", step time {} by the {}", fabscope::to_text(window.step->time),
                        window.step->source());
  text += "\n";
  for (const auto& [kind, ranks, busbw] : window.collectives)
    text += fmt::format("  {} on {} ranks: BusBW {}\n", printable(kind), ranks,
                        quantity(busbw, "GB/s"));
  std::vector<Window::Nic> nics = window.nics;
  if (nics.size() > max_nics_shown) {
    std::ranges::stable_sort(
        nics, {}, [](const Window::Nic& nic) { return nic.bits_per_s[0] + nic.bits_per_s[1]; });
    nics.erase(nics.begin() + max_nics_shown / 2, nics.end() - max_nics_shown / 2);
    text += fmt::format("  The idlest and the busiest of {} NICs:\n", window.nics.size());
  }
  for (const Window::Nic& nic : nics) {
    text += fmt::format("  {}: {} sent, {} received\n", name_of(nic),
                        quantity(nic.bits_per_s[0], "bit/s"), quantity(nic.bits_per_s[1], "bit/s"));
  }
  return text + describe_findings(window.findings);
}

std::string to_json(const Window& window) {
  using Json = nlohmann::ordered_json;
  Json document{{"unix_s", from_ns(window.unix_ns).count()},
                {"attempt", window.attempt},
                {"running", window.is_running},
                {"ranks", window.ranks},
                {"reporting", window.reporting},
                {"step_time_s", window.step ? Json(window.step->time.count()) : Json{}},
                {"step_timed_by", window.step ? Json(window.step->source()) : Json{}},
                {"collectives", Json::array()},
                {"nics", Json::array()},
                {"findings", findings_json(window.findings)}};
  for (const auto& [kind, ranks, busbw] : window.collectives)
    document["collectives"].push_back(
        {{"collective", kind}, {"ranks", ranks}, {"busbw_gbytes_per_s", busbw}});
  for (const auto& [host, device, rank, rates] : window.nics) {
    document["nics"].push_back({{"host", host},
                                {"device", rank ? Json{} : Json(device)},
                                {"rank", rank ? Json(*rank) : Json{}},
                                {"sent_bits_per_s", rates[0]},
                                {"received_bits_per_s", rates[1]}});
  }
  return document.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string to_prometheus(const Window& window, std::string_view run) {
  Exposition out{run};
  out.gauge("watch_timestamp_seconds", "When fabscope watch wrote this.",
            from_ns(window.unix_ns).count());
  out.gauge("running", "1 while a process of the job is recording.", window.is_running);
  out.gauge("attempt", "How often the job has started.", window.attempt);
  out.gauge("ranks", "The job's ranks.", window.ranks);
  out.gauge("ranks_reporting", "Those that have shown life in the last seconds.", window.reporting);
  if (window.step && window.is_running)
    out.gauge("step_time_seconds", "The median of the latest steps.", window.step->time.count());
  out.gauge("busbw_bytes_per_second",
            "Bus bandwidth in the last window, by the mean member's time.");
  for (const auto& [kind, ranks, busbw] : std::span{window.collectives}.first(
           std::min(window.collectives.size(), max_collective_series)))
    out.add(busbw * 1e9, fmt::format(",collective={},ranks=\"{}\"", quoted_label(kind), ranks));
  out.gauge("nic_bytes_per_second", "Payload on the idlest, the median and the busiest NIC.");
  for (int way = 0; way < 2 && !window.nics.empty(); ++way) {
    std::vector<double> rates(window.nics.size());
    std::ranges::transform(window.nics, rates.begin(),
                           [&](const Window::Nic& nic) { return nic.bits_per_s[way] / 8; });
    std::ranges::sort(rates);
    for (const auto& [name, rate] : {std::pair{"min", rates.front()},
                                     {"median", rates[rates.size() / 2]},
                                     {"max", rates.back()}})
      out.add(rate, fmt::format(R"(,direction="{}",nic="{}")", way == 0 ? "tx" : "rx", name));
  }
  const auto of_cause = [](Cause cause) {
    return fmt::format(",cause=\"{}\"", fabscope::name_of(cause));
  };
  out.gauge("findings", "How many hold now.");
  for (const Cause cause : {Cause::hang, Cause::mismatch})
    out.add(static_cast<double>(std::ranges::count(window.findings, cause, &Finding::cause)),
            of_cause(cause));
  out.gauge("finding_rank", "The first rank that a finding names, or -1.");
  if (!window.findings.empty())
    out.add(window.findings.front().rank.value_or(-1), of_cause(window.findings.front().cause));
  return std::move(out.text);
}

}  // namespace fabscope::watch
