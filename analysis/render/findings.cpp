#include "analysis/render/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/diagnosis/thresholds.h"
#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/table.h"
#include "analysis/report.h"
#include "analysis/trace/simulated_clock.h"
#include "analysis/windows/stretch.h"

namespace fabscope {

static Json link_json(const std::vector<std::string>& ends) {
  return ends.empty() ? Json{} : Json(ends);
}

static Json json(const Alternative& other) {
  return {{"cause", name_of(other.cause)},     {"rank", json(other.rank)},
          {"host", json(other.host)},          {"device", json(other.device)},
          {"link", link_json(other.link)},     {"what", other.what},
          {"deciding_run", other.deciding_run}};
}

static Json json(const Finding& finding) {
  const auto unix_s = [](std::optional<std::int64_t> ns) {
    return ns ? json(from_ns(*ns)) : Json{};
  };
  Json data = Json::object();
  for (const Evidence& each : finding.data)
    std::visit([&](const auto& value) { data[std::string{each.key}] = value; }, each.value);
  return {
      {"cause", name_of(finding.cause)},
      {"rank", json(finding.rank)},
      {"ranks", finding.ranks.empty() ? Json{} : Json(finding.ranks)},
      {"lost_s", finding.is_timed ? json(finding.lost) : Json{}},
      {"start_unix_s", unix_s(finding.start_unix_ns)},
      {"end_unix_s", unix_s(finding.end_unix_ns)},
      {"summary", finding.summary},
      {"evidence", evidence_of(finding)},
      {"evidence_data", data},
      {"link", link_json(finding.link)},
      {"host", json(finding.host)},
      {"device", json(finding.device)},
      {"port", json(finding.port)},
      {"peer", json(finding.peer)},
      {"direction", json(finding.direction)},
      {"phases", finding.phases},
      {"observation_point", finding.observation_point},
      {"next_check", finding.next_check},
      {"alternative", finding.alternatives.empty() ? Json{} : json(finding.alternatives.front())},
      {"alternatives", json(finding.alternatives)},
      {"line_rate_fraction", json(finding.rate_fraction)},
      {"mmr", json(finding.mmr)},
      {"jfi", json(finding.jfi)}};
}

static Json json(const Gap& gap) {
  return {{"phase", json(gap.phase)},
          {"gap_s", json(gap.total)},
          {"parts",
           {{"header_overhead_s", json(gap.header_overhead)},
            {"compute_overrun_s", json(gap.compute_overrun)},
            {"late_arrival_s", json(gap.late_arrival)},
            {"intra_node_s", json(gap.intra_node)},
            {"host_stalls_s", json(gap.host_stalls)},
            {"latency_s", json(gap.latency)},
            {"slow_transfer_s", json(gap.slow_transfer)},
            {"remainder_s", json(gap.remainder())}}}};
}

namespace {

constexpr std::size_t max_shown = 8;
constexpr std::size_t max_in_headline = 3;

/// Two significant digits or more.
std::string briefly(Seconds time) {
  const double size = std::abs(time.count());
  if (size < 0.01) return to_text(time);
  return fmt::format("{:.{}f} s", time.count(), size < 0.1 ? 3 : 2);
}

std::string gap_table(const Diagnosis& diagnosis) {
  Table table{1};
  table.add_row(
      {"", "gap", "headers", "compute", "late", "inside", "host", "latency", "slow", "remainder"});
  table.add_row({"", "(s)", "", "overrun", "arrival", "the host", "stalls", "", "transfer", ""});
  const auto add = [&](const std::string& name, const Gap& gap) {
    const int digits = std::abs(gap.total.count()) < 0.01 ? 6 : 4;
    const double unit = std::pow(10, digits);
    std::vector<std::string> cells{name};
    for (const std::optional<Seconds> part : std::initializer_list<std::optional<Seconds>>{
             gap.total, gap.header_overhead, gap.compute_overrun, gap.late_arrival, gap.intra_node,
             gap.host_stalls, gap.latency, gap.slow_transfer, gap.remainder()}) {
      cells.push_back(
          part ? fmt::format("{:.{}f}", std::round(part->count() * unit) / unit + 0.0, digits)
               : absent);
    }
    table.add_row(std::move(cells));
  };
  if (diagnosis.phase_gaps.size() > 1 || !diagnosis.gap) {
    for (const Gap& gap : diagnosis.phase_gaps) add(gap.phase, gap);
  }
  if (diagnosis.gap) add("whole job", *diagnosis.gap);
  return "\nThe gap between JCT and the fabric bound, along the critical path (endpoint)\n" +
         table.render();
}

std::string headline(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::vector<std::string> clauses;
  for (const Finding& finding : diagnosis.findings) {
    if (finding.lost <= Seconds{0} || clauses.size() == max_in_headline) break;
    const std::string of = !clauses.empty() ? ""
                           : diagnosis.gap && diagnosis.gap->total >= finding.lost
                               ? fmt::format(" of the {} gap", briefly(diagnosis.gap->total))
                               : " of lost time";
    clauses.push_back(fmt::format("{}{} is {}", briefly(finding.lost), of, finding.summary));
  }
  return clauses.empty() ? "" : "\n" + wrapped("", fmt::format("{}.", fmt::join(clauses, "; ")));
}

std::string describe(const Finding& finding, std::size_t number) {
  std::string text =
      wrapped(fmt::format("{}. ", number),
              fmt::format("{}{}: {}", name_of(finding.cause),
                          finding.is_timed ? fmt::format(", {} lost", briefly(finding.lost)) : "",
                          finding.summary)) +
      wrapped(
          "   where:     ",
          place_of(finding) + (finding.phases.empty()
                                   ? ""
                                   : fmt::format(", during {}", fmt::join(finding.phases, ", ")))) +
      wrapped("   evidence:  ",
              fmt::format("{} ({})", evidence_of(finding), finding.observation_point));
  if (finding.start_unix_ns) text += wrapped("   when:      ", time_of(finding));
  for (const std::string& other : alternatives_of(finding))
    text += wrapped("   or else:   ", other);
  return text + wrapped("   next:      ", finding.next_check);
}

}  // namespace

std::string place_of(const Finding& finding) {
  if (!finding.ranks.empty())
    return fmt::format("ranks {} on {}", fmt::join(finding.ranks, ", "), finding.host);
  std::vector<std::string> parts{
      finding.rank            ? fmt::format("rank {}", *finding.rank)
      : !finding.link.empty() ? fmt::format("between {} and {}", finding.link[0], finding.link[1])
      : finding.cause == Cause::mismatch ? "in the program"
                                         : "in the fabric",
      finding.host.empty() ? "" : "host " + finding.host,
      finding.device + (finding.port > 0 ? fmt::format(" port {}", *finding.port) : ""),
      finding.direction == "both" ? "both directions" : finding.direction,
      finding.peer ? fmt::format("with rank {}", *finding.peer) : ""};
  std::erase(parts, "");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string time_of(const Finding& finding) {
  if (!finding.start_unix_ns) return "";
  const bool goes_on =
      finding.cause == Cause::hang || finding.cause == Cause::mismatch || finding.is_stop;
  const auto simulated_time = [](std::int64_t unix_ns) {
    return from_ns(
        std::max<std::int64_t>(unix_ns - simulated::clock_zero_unix_ns - simulated::origin_ns, 0));
  };
  // A simulation's clock shows a day in 2001.
  if (const Seconds start = simulated_time(*finding.start_unix_ns); start < std::chrono::days{1}) {
    return fmt::format("from {}{} of simulated time", to_text(start),
                       goes_on || !finding.end_unix_ns
                           ? ""
                           : " to " + to_text(simulated_time(*finding.end_unix_ns)));
  }
  return goes_on || !finding.end_unix_ns
             ? "since " + local_time(*finding.start_unix_ns)
             : local_times({*finding.start_unix_ns, *finding.end_unix_ns});
}

std::string limits_of(const Diagnosis& diagnosis) {
  std::string text;
  if (!diagnosis.judged_links) {
    text += diagnosis.transfers_examined > 0
                ? " Links were not judged: that takes real ones, and a line rate or three flows."
                : " Links and receivers were not judged: no transfer over the fabric was recorded "
                  "singly.";
  }
  if (diagnosis.operations_examined < 0.999 ||
      (diagnosis.transfers_examined > 0 && diagnosis.transfers_examined < 0.999)) {
    text += fmt::format(
        " The diagnosis's times are scaled up from {} of the operations and {} of the transfers.",
        percent(diagnosis.operations_examined), percent(diagnosis.transfers_examined));
  }
  return text;
}

void add_diagnosis_json(Json& document, const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  document["gap"] = {{"job", json(diagnosis.gap)},
                     {"phases", json(diagnosis.phase_gaps)},
                     {"operations_examined", diagnosis.operations_examined},
                     {"transfers_examined", diagnosis.transfers_examined},
                     {"links_judged", diagnosis.judged_links},
                     {"unexplained_fraction", json(diagnosis.unexplained)}};
  causes::Thresholds::columns([&](const char* key, auto member) {
    document["thresholds"][key] = causes::thresholds.*member;
  });
  document["findings"] = json(diagnosis.findings);
  document["step_time_s"] = diagnosis.step ? json(diagnosis.step->time) : Json{};
  document["step_timed_by"] = diagnosis.step ? Json(diagnosis.step->source()) : Json{};
}

Json findings_json(const std::vector<Finding>& findings) { return json(findings); }

std::string describe_findings(const std::vector<Finding>& findings) {
  std::string text;
  for (std::size_t i = 0; i < std::min(findings.size(), max_shown); ++i)
    text += describe(findings[i], i + 1);
  if (findings.size() > max_shown)
    text += fmt::format("--json has {} more.\n", findings.size() - max_shown);
  return text;
}

std::string describe_diagnosis(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::string text = describe_findings(diagnosis.findings);
  if (const std::string limits = limits_of(diagnosis);
      diagnosis.operations_examined > 0 && !limits.empty()) {
    text += wrapped("", limits);
  }
  return text.empty() ? text : text + "\n";
}

std::string describe_gap(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  if (diagnosis.phase_gaps.empty()) return "";
  std::string text = gap_table(diagnosis) + headline(report);
  if (report.setup.lab_burst && diagnosis.gap &&
      -diagnosis.gap->remainder() > 0.01 * *report.job.jct) {
    text += "\n" + wrapped("",
                           "The remainder is negative since the lab's burst would let a perfect "
                           "run beat the bound.");
  }
  return text;
}

}  // namespace fabscope
