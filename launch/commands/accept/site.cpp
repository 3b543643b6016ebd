#include "launch/commands/accept/site.h"

#include <fmt/format.h>

#include <cmath>

#include "emulator/simulated/faults.h"
#include "launch/commands/suite/claim.h"
#include "launch/lab/lldp.h"
#include "launch/process/hosts.h"
#include "launch/process/mpirun.h"
#include "workloads/input/text_file.h"
#include "workloads/job/job.h"

namespace fabscope::acceptance {

Site::Site(const Arguments& arguments)
    : arguments{arguments},
      line_rate{arguments.own.get("line-rate", parse_rate)},
      cabling{arguments.own
                  .get("cabling", [](const std::string& path) { return links::read_cabling(path); })
                  .value_or(links::Cabling{})},
      marks{links::read_marks(suite::built_in("pass-marks.toml"))},
      description{
          arguments.own
              .get("describe", [](const std::string& path) { return read_text_file(path, 1); })
              .value_or("")},
      round_time{arguments.own.time("round-time").value_or(Seconds{1})} {
  const Options& own = arguments.own;
  if (const auto file = own.text("marks")) marks = links::read_marks(*file, marks);
  if (round_time < Seconds{0.2} || round_time > Seconds{600})
    own.reject("round-time", "give from 200ms to 10min.");
  if (own.choice("transport", {"auto", "verbs", "tcp"}) == "verbs" && own.has("lab"))
    own.reject("transport", "the lab's links carry only TCP. Leave out this or --lab.");
  const auto ranks = own.integer("np", 2, own.has("lab") ? Lab::max_ranks : max_ranks);
  if (own.has("lab") || own.has("topology")) {
    read_pretended_hosts(ranks);
  } else {
    lab::Design::read(own, arguments.list("fault"), 0);
    hosts = read_hosts(own);
    if (hosts.empty())
      throw InputError{
          "there are no hosts to accept. Give --hostfile, or try it with --lab 200M --np 8."};
    if (ranks && *ranks % std::ssize(hosts) != 0)
      own.reject(
          "np",
          fmt::format("each of the {} hosts needs as many ranks. Leave this out to use the slots.",
                      hosts.size()));
    ranks_per_host = ranks ? std::optional{static_cast<int>(*ranks / std::ssize(hosts))}
                           : std::ranges::min(hosts, {}, &ListedHost::slots).slots;
    Mpirun{std::nullopt, arguments.after_dashes};
  }
  if (hosts.size() < 2) throw InputError{"links are tested between hosts. Give two or more."};
}

void Site::read_pretended_hosts(std::optional<std::int64_t> given) {
  const Options& own = arguments.own;
  const char* kind = own.has("lab") ? "lab" : "topology";
  if (own.has("hostfile") || own.has("host") || (own.has("lab") && own.has("topology")))
    own.reject(kind, "give one of --hostfile, --lab and --topology.");
  if (!given) own.reject(kind, "how many ranks has it? Give --np.");
  const auto ranks = static_cast<int>(*given);
  const std::vector<std::string> specs = arguments.list("fault");
  if (own.has("lab")) {
    lab = lab::Design::read(own, specs, ranks);
    if (line_rate) own.reject("line-rate", "the lab's line rate is that of --lab. Leave this out.");
    std::tie(ranks_per_host, line_rate) = std::pair{lab->ranks_per_host, lab->rate};
    if (lab->shape && !lab->shape->swapped.empty() && !lab::Lldp::can_run())
      throw InputError{
          "--fault swap: only lldpd can see swapped cables. Install it, and run this as root."};
  } else {
    lab::Design::read(own, {}, ranks);
    const TopologyFile file{*own.text("topology")};
    simulated = file.scenario({ranks, 1, line_rate});
    if (line_rate && line_rate->bits_per_s != simulated->topology.line_rate->bits_per_s)
      own.reject("line-rate", "the topology has another. Leave this out, or change that.");
    std::tie(ranks_per_host, line_rate) =
        std::pair{simulated->topology.ranks_per_host, simulated->topology.line_rate};
    if (!line_rate) own.reject("topology", "a simulation needs the NICs' rate. Give --line-rate.");
    simulated::Faults{specs, *simulated};
  }
  for (const std::string& spec : specs) {
    if (const Fault fault = parse_fault(spec, ranks);
        fault.until || fault.from > Seconds{0} || fault.kind == Fault::Kind::flap)
      throw InputError{
          fmt::format("--fault {}: here a fault lasts through all stages. Leave out its times, or "
                      "use `fabscope simulate`.",
                      spec)};
  }
  if (ranks % *ranks_per_host != 0) own.reject("np", "it must fill whole hosts.");
  for (int host = 0; host < ranks / *ranks_per_host; ++host)
    hosts.push_back({fmt::format("host{}", host)});
}

Json Site::plan() const {
  const auto count = static_cast<double>(hosts.size());
  const double nics = count * ranks_per_host.value_or(8), rounds = 5;
  const auto stage = [](const char* name, const std::string& what, double seconds) {
    return Json{{"stage", name}, {"does", what}, {"time_s", std::ceil(seconds)}};
  };
  const std::string links = fmt::format(
      "learns the paths, and loads each link in each direction, in about {} rounds", rounds);
  if (simulated) return Json::array({stage("links", links, rounds * nics * 2e-3)});
  // On a cluster: starting processes and NCCL, and switches that answer 100 probes a second.
  const double batches = std::ceil(count / 128);
  return Json::array(
      {stage("doctor", "checks each host's set-up", lab ? 3 : 15 * batches),
       stage("screen", "runs pairs of hosts on all rails", lab ? count : 60 + 20 * batches),
       stage("links", links, rounds * (round_time.count() + 0.5) + (lab ? 2 : 300)),
       stage("suite", "runs AllReduce and AllToAll on the healthy hosts",
             lab ? 15 : 120 + nics / 8)});
}

Json Site::settings() const {
  Json all{{"command", "accept"},
           {"faults", arguments.list("fault")},
           {"mpirun", arguments.after_dashes}};
  for (const char* key :
       {"np", "lab", "ranks-per-host", "leaf-spine", "line-rate", "transport", "round-time"})
    all[key] = arguments.own.text(key).value_or("");
  for (const char* key : {"topology", "cabling"})
    all[key] = arguments.own.has(key) ? read_text_file(*arguments.own.text(key)) : "";
  for (const links::Marks::Spec& spec : links::mark_specs)
    all["marks"][spec.key] = marks.*spec.limit;
  for (const ListedHost& host : hosts) all["hosts"].push_back(host.name);
  return all;
}

}  // namespace fabscope::acceptance
