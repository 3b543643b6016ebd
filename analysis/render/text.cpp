#include "analysis/render/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "analysis/render/findings.h"
#include "analysis/render/format.h"
#include "analysis/render/report_tables.h"
#include "analysis/render/section_tables.h"
#include "analysis/render/verdict.h"
#include "analysis/windows/stretch.h"

namespace fabscope {
namespace {

std::string describe_nics(const Setup& setup) {
  std::map<std::string, std::set<std::string>> names_by_kind;
  for (const Nic& nic : setup.nics) {
    std::vector<std::string> facts{
        nic.model,
        nic.link,
        nic.driver,
        nic.firmware.empty() ? "" : "firmware " + nic.firmware,
        nic.bonded_ports ? "a bond of " + counted(nic.bonded_ports, "port") : "",
        nic.port_rate ? to_text(*nic.port_rate) : "",
        nic.mtu > 0 ? fmt::format("MTU {}", nic.mtu) : ""};
    std::erase(facts, "");
    names_by_kind[facts.empty() ? "" : fmt::format(" ({})", fmt::join(facts, ", "))].insert(
        nic.name);
  }
  std::set<std::string> kinds;
  for (const auto& [kind, names] : names_by_kind)
    kinds.insert(fmt::format("{}{}", fmt::join(names, ", "), kind));
  return kinds.empty() ? "" : fmt::format(" on {}", fmt::join(kinds, ", "));
}

std::string describe_transport(const Setup& setup) {
  if (setup.transport == "native") return "native (the one that NCCL chose)";
  std::string text = or_absent(setup.transport) +
                     (setup.wrapped_plugin.empty() ? "" : " around " + setup.wrapped_plugin) +
                     describe_nics(setup);
  if (!setup.tcp_congestion.empty()) text += ", " + setup.tcp_congestion;
  if (setup.queue_pairs)
    text += ", " + counted(*setup.queue_pairs, "queue pair") + " per connection";
  if (!setup.traffic_classes.empty()) {
    text += fmt::format(", traffic class {}", fmt::join(setup.traffic_classes, " and "));
  }
  return text + (setup.gpudirect.empty() ? "" : ", GPUDirect RDMA by " + setup.gpudirect);
}

std::string describe_times(const Setup& setup) {
  std::string text = "observed at the endpoint, in software";
  if (setup.is_simulated()) {
    text = "simulated";
  } else if (setup.timestamp_source == "hardware" || setup.timestamp_source == "mixed") {
    text = fmt::format("operations at the endpoint, in software; {}completions by the NIC's clock",
                       setup.timestamp_source == "mixed" ? "some " : "");
  } else if (setup.socket_timestamps) {
    text += ", with the kernel's socket timestamps";
  }
  if (setup.clock_error > Seconds{0})
    text += "; clocks agree within " + to_text(*setup.clock_error);
  return text + (setup.clock_source == "ptp"   ? ", if PTP holds"
                 : setup.clock_source == "nic" ? ", by the NICs' timestamps"
                                               : "");
}

std::string describe_line_rate(const Setup& setup) {
  if (!setup.line_rate) return "unknown";
  const std::string& source = setup.line_rate_source;
  return fmt::format("{} per rank ({})", to_text(*setup.line_rate),
                     source == "port"  ? "read from the ports"
                     : source == "lab" ? "the lab's shaped links"
                                       : "as given");
}

std::string describe_verdict(const Report& report) {
  Judge judge{false};
  judge.add_run("", report);
  const Verdict verdict = judge.finish();
  std::string text = wrapped("", verdict.headline + ".");
  for (const Verdict::Figure& each : verdict.figures)
    text += wrapped(fmt::format("  {:34}", each.label + ": "),
                    fmt::format("{} ({})", each.value, each.note));
  return text + '\n';
}

}  // namespace

Facts setup_facts(const Report& report) {
  const Setup& setup = report.setup;
  Facts facts;
  if (report.run.is_log()) {
    facts = {{"source", "an nccl-tests log of " + counted(std::ssize(report.logged_runs), "run") +
                            (setup.gpu.empty() ? "" : ", on " + setup.gpu)},
             {"times", "nccl-tests' own average, observed at the endpoint"}};
  } else {
    facts = {{"ranks", fmt::format("{} on {}", setup.ranks, counted(setup.hosts, "host"))}};
  }
  if (!report.run.is_log() && report.run.is_measured()) {
    if (!setup.backend.empty()) {
      facts.emplace_back("backend",
                         fmt::format("{} ({}{})", setup.backend, setup.library_and_version(),
                                     setup.gpu.empty() ? "" : ", " + setup.gpu));
    }
    facts.emplace_back("transport", describe_transport(setup));
    facts.emplace_back("times", describe_times(setup));
  }
  facts.emplace_back("line rate", describe_line_rate(setup));
  if (!report.coverage.span.is_empty())
    facts.emplace_back("stretch", local_times(report.coverage.span));
  if (const auto& step = report.diagnosis.step)
    facts.emplace_back("step time", fmt::format("{}, the latest period of the {}",
                                                to_text(step->time), step->source()));
  if (const auto rate = report.hardware.nvlink_rate; rate && setup.ranks_share_hosts())
    facts.emplace_back("NVLink", to_text(*rate) + " per GPU, for the prediction");
  return facts;
}

std::string to_text(const Report& report, bool with_details) {
  std::string text = !report.run.is_measured() ? "" : describe_verdict(report);
  for (const std::string& warning : report.warnings) text += wrapped("! ", warning);
  for (const Shortfall& each : report.shortfalls) text += wrapped("! ", each.summary);
  if (!report.warnings.empty() || !report.shortfalls.empty()) text += '\n';
  text += describe_diagnosis(report);
  if (!report.run.is_measured()) text += "A plan: nothing was sent.\n";
  for (const auto& [name, value] : setup_facts(report))
    text += wrapped(fmt::format("{:12}", name + ":"), value);
  text += to_text(collective_tables(report)) +
          to_text(section_tables(report.sections, with_details ? Shown::all : Shown::main)) +
          to_text(job_tables(report));
  if (with_details) {
    text += describe_gap(report) + to_text(traffic_tables(report)) + to_text(time_tables(report)) +
            to_text(port_tables(report.ports));
  }
  text += to_text(switch_tables(report)) + describe_what_if(report);
  if (!report.notes.empty()) text += '\n';
  for (const std::string& note : report.notes) text += wrapped("* ", note);
  if (!with_details && !report.ports.empty())
    text += "\n`fabscope analyze --details` adds where the time went, and the ports' counters.\n";
  return text;
}

}  // namespace fabscope
