// `fabscope accept`: from a host file to a pass or a fail, and what to replace.
#include <fmt/format.h>

#include "analysis/hosts/acceptance/output.h"
#include "analysis/render/html/html_report.h"
#include "analysis/render/whole_file.h"
#include "analysis/suite/summary.h"
#include "launch/commands/accept/stages.h"
#include "launch/commands/suite/claim.h"
#include "workloads/input/json_text.h"

namespace fabscope {
namespace acceptance {
namespace {

namespace fs = std::filesystem;

std::string plan_text(const Site& site) {
  std::string stages;
  Seconds sum{0};
  for (const Json& each : site.plan()) {
    const Seconds time{each["time_s"].get<double>()};
    stages += fmt::format("  {:8}{:8}{}\n", each["stage"].get<std::string>(), suite::roughly(time),
                          each["does"].get<std::string>());
    sum += time;
  }
  return fmt::format(
      "Accepting {} hosts takes about {} if they are healthy:\n{}{}", site.hosts.size(),
      suite::roughly(sum), stages,
      site.lab || site.simulated
          ? ""
          : "It fills every link, so other jobs on the fabric slow it down, and it them.\n");
}

int accept(const Arguments& arguments) try {
  const Options& own = arguments.own;
  const Site site{arguments};
  if (own.has("list")) {
    fmt::print("{}",
               arguments.json ? json_document(Json{{"stages", site.plan()}}) : plan_text(site));
    return 0;
  }
  if (own.text("out").value_or("").empty()) own.reject("out", "give a folder for the results.");
  const fs::path out = fs::absolute(*own.text("out"));
  const suite::Claim claim{out, site.settings()};
  fmt::print(stderr, "{}", plan_text(site));
  if (exists(out / "doctor.json") || exists(out / "links.json"))
    fmt::print(stderr,
               "Stages that have ended are not run again. After a repair, give a new --out.\n");
  Stages stages{site, out};
  for (const auto stage : {&Stages::doctor, &Stages::screen, &Stages::links, &Stages::suite})
    (stages.*stage)();

  const Json result = stages.tally.finish({{"started", claim.started},
                                           {"simulated", site.simulated.has_value()},
                                           {"conditions", stages.conditions()},
                                           {"marks_file", json(own.text("marks"))}});
  std::string healthy;
  for (const ListedHost& host :
       stages.tally.those([](const Tally::Host& host) { return host.failure.empty(); }))
    healthy += host.line();
  write_whole(out / "healthy-hosts", healthy);
  write_whole(out / "cables.csv", to_csv(result));
  write_whole(out / "accept.json", json_document(result));
  write_acceptance_report(
      result, exists(out / "suite/suite.json") ? std::optional{out / "suite"} : std::nullopt,
      site.description, out / "report.html");
  fmt::print(stderr, "\n");
  fmt::print("{}", arguments.json
                       ? json_document(result)
                       : fmt::format("{}\nThe report is {}, beside healthy-hosts and cables.csv.\n",
                                     to_text(result), printable((out / "report.html").string())));
  return result["passed"] == true ? 0 : 3;
} catch (const Interrupted& stop) {
  fmt::print(stderr, "fabscope: interrupted. The same command resumes it.\n");
  return 128 + stop.signal;
}

}  // namespace
}  // namespace acceptance

CommandSpec accept_command() {
  return {.name = "accept",
          .help = "Test every host and link of a cluster, pass or fail it, and say what to replace",
          .body = acceptance::accept,
          .flags = {{{"out", "DIR", "A new folder that all hosts share, or one to resume"},
                     {"np", "N", "How many ranks", "the slots, or else one for each GPU"},
                     {"cabling", "FILE", "CSV of the cables as they should be"},
                     {"marks", "FILE",
                      "Pass marks to replace those in share/fabscope/suites/pass-marks.toml"},
                     {"describe", "FILE", "Text on the switches and cables, for the report"},
                     {"line-rate", "RATE", "Of each NIC, such as 400G", "that of most ports"},
                     {"transport", "NAME", "auto, verbs or tcp", "auto"},
                     {"round-time", "TIME", "How long a link is loaded in one try", "1s"},
                     {"topology", "FILE",
                      "Test the links of this simulated fabric, which takes --fault too"},
                     {"list", "", "Show the stages and their time, and start nothing"}},
                    host_flags(),
                    lab_flags()},
          .after_dashes = mpirun_follows};
}

}  // namespace fabscope
