// `fabscope gather`.
#include <fmt/ranges.h>

#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/table.h"
#include "launch/commands/commands.h"
#include "launch/process/gather.h"
#include "workloads/input/json_text.h"

namespace fabscope {
namespace {

void print_deliveries(const std::vector<gather::Delivery>& deliveries, const std::string& out,
                      const std::optional<std::vector<int>>& missing, bool as_json) {
  Json hosts = Json::array();
  std::string text;
  int traces = 0;
  for (const auto& [host, count, problem] : deliveries) {
    hosts.push_back({{"host", host}, {"traces", count}, {"problem", json(problem)}});
    traces += count;
    if (!problem.empty()) text += wrapped("", host + ": " + printable(problem));
  }
  if (as_json) {
    const Json report{
        {"out", out}, {"hosts", hosts}, {"missing_ranks", missing ? Json(*missing) : Json{}}};
    return fmt::print("{}", json_document(report));
  }
  if (missing && !missing->empty()) {
    text += wrapped("", fmt::format("INCOMPLETE: there is no trace of {}: {:.300}.",
                                    counted(std::ssize(*missing), "rank"),
                                    fmt::to_string(fmt::join(*missing, ", "))));
  }
  fmt::print("{}Gathered {} from {}. {}\n", text, counted(traces, "trace"),
             counted(std::ssize(deliveries), "host"),
             missing ? "For the results: fabscope analyze " + printable(out)
                     : "Give the --out folder of the run, and the hosts that it ran on.");
}

int gather_traces(const Arguments& arguments) try {
  const Options& own = arguments.own;
  const std::string& source = arguments.subjects[0];
  if (own.has("send")) return gather::send_traces(source);
  gather::Request request{.source = source,
                          .out = own.text("out").value_or(source),
                          .hosts = read_hosts(own),
                          .by_srun = !own.has("hostfile") && !own.has("host"),
                          .for_launcher = arguments.after_dashes};
  request.patience = own.time("patience").value_or(request.patience);
  if (request.hosts.empty()) {
    throw InputError{"outside a Slurm job the hosts are not known. Give --hostfile or --host."};
  }
  const std::vector<gather::Delivery> deliveries = gather::fetch_traces(request);
  const auto missing = gather::missing_ranks(request.out);
  print_deliveries(deliveries, request.out, missing, arguments.json);
  const auto is_fine = [](const gather::Delivery& one) { return one.problem.empty(); };
  return missing && missing->empty() && std::ranges::all_of(deliveries, is_fine) ? 0 : 1;
} catch (const Interrupted& interruption) {
  return 128 + interruption.signal;
}

}  // namespace

std::vector<CommandSpec> cluster_commands() {
  return {{.name = "gather",
           .help = "Seal the traces on the hosts' own disks, and copy them into one folder here",
           .body = gather_traces,
           .subjects = {{"DIR", "The run's --out folder on each host"}},
           .flags = {{{"out", "DIR", "Where they go", "the same path"},
                      {"patience", "TIME", "Give up on a host that sends nothing for this long",
                       "2min"},
                      {"send", "", "Do a host's part: write its traces to standard output"}},
                     host_flags()},
           .after_dashes = "Arguments after -- go to mpirun, or in a Slurm job with no hosts given "
                           "to srun."}};
}

}  // namespace fabscope
